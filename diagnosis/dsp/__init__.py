"""Signal processing that is independent of the machine."""
