"""A streaming method whose schedule a test can observe."""


def create_periodic_method(interval_s, times_s):
    """Return a class with `interval_s` between verdicts, which appends their times to `times_s`."""

    class PeriodicMethod:
        def __init__(self, nameplate):
            self.stop_s = 0.0

        def feed(self, block):
            self.stop_s = block.stop_s

        def verdict(self):
            times_s.append(self.stop_s)
            return "healthy"

        def get_update_interval_s(self, total_rate_hz):
            return interval_s

    return PeriodicMethod
