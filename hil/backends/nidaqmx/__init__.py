"""The `nidaqmx` driver: National Instruments devices, through NI-DAQmx."""
