"""A driver that is connected in the test's own process, without a bench around it."""

from contextlib import closing, contextmanager

from evrig_core.config import read_toml
from hil.bench_file import BenchConfig
from hil.devices import DriverContext


@contextmanager
def connect_driver(bench_path, name):
    """Yield the driver of instrument `name`, and the validated bench file."""
    config = BenchConfig(read_toml(bench_path), DriverContext(bench_path.parent), {})
    instrument = config.instruments[name]
    context = config.context._replace(ports=tuple(instrument.ports.values()))
    with closing(instrument.driver_class.from_config(instrument.config, context)) as driver:
        yield driver, config
