"""An example evrig plug-in: a coolant pump with cavitation."""
