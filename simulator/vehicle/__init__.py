"""A series hybrid on a drive cycle: four in-wheel motors, a battery and a range extender."""
