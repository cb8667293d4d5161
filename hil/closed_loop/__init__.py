"""A simulated plant that runs in real time between the inputs and outputs of a bench."""
