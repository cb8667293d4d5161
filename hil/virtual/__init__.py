"""Virtual instruments, which serve any Source over the real instruments' protocols."""

INSTRUMENTS = ("daq", "u2300a", "ds1000z", "infiniivision", "33500b", "dp832", "bench", "ni-bench")
