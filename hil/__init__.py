"""Instrument benches, their drivers, and virtual instruments to test against."""

from hil.virtual import INSTRUMENTS
lazy from hil.backends.scpi.base import connect
lazy from hil.bench import InstrumentBench, open_bench
lazy from hil.capture import record
lazy from hil.check import BenchReport, check_bench
lazy from hil.errors import BenchError, ClientTimeout, InstrumentError, LimitExceeded, UnsafeError
lazy from hil.limits import Limit, breach
lazy from hil.virtual.bench import VirtualBench, serve

__all__ = [
    "INSTRUMENTS",
    "BenchError",
    "BenchReport",
    "ClientTimeout",
    "InstrumentBench",
    "InstrumentError",
    "Limit",
    "LimitExceeded",
    "UnsafeError",
    "VirtualBench",
    "breach",
    "check_bench",
    "connect",
    "open_bench",
    "record",
    "serve",
]
