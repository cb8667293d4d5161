"""A range extender, from the cylinder pressures to the generator."""
