"""The exceptions that stop a run on instruments."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from evrig_core.errors import InputError
from evrig_core.user_code import describe_exception
from recordings.recording import Recording


class BenchError(Exception):
    """Base class of the errors that stop a bench.

    Attributes
    ----------
    block : Recording or None
        The samples that the interrupted `read` had acquired.
    """

    block: Recording | None = None


class InstrumentError(BenchError):
    """An instrument is unreachable, timed out, sent an invalid response or reported an error."""


class InstrumentSettingError(InstrumentError, InputError):
    """The instrument is not the configured model, or lacks a configured port, rate or range."""


class LimitExceeded(BenchError):
    """A limit was exceeded, or could not be measured. Every output has been switched off."""


class ClientTimeout(BenchError):
    """The program was blocked or suspended for too long. Every output has been switched off."""

    @classmethod
    def from_timeout(cls, bench: str, timeout_s: float) -> Self:
        """Return the error of a program that made no call on `bench` for `timeout_s` [s]."""
        return cls(
            f"{bench}: the script, the method or the terminal was blocked for more than "
            f"client_timeout_s = {timeout_s:g} s, so the outputs were switched off"
        )


class UnsafeError(BenchError):
    """An output could not be confirmed off, and must be switched off manually."""

    @classmethod
    def from_cause(cls, instrument: str, cause: object) -> Self:
        """Return the error that tells the operator to switch `instrument` off."""
        return cls(f"OUTPUTS MAY STILL BE ON: switch the {instrument} off by hand. {cause}")


def is_interruption(error: BaseException) -> bool:
    """Return whether the bench or a signal raised `error`, not the user's code that it ended."""
    is_signal = isinstance(error, SystemExit) and error.code in range(129, 160)
    return is_signal or isinstance(error, BenchError)


@contextmanager
def translate_driver_errors(instrument: str) -> Iterator[None]:
    """Convert any other exception of a driver into an InstrumentError that names `instrument`."""
    try:
        yield
    except BenchError:
        raise
    except Exception as error:
        raise InstrumentError(f"{instrument}: {describe_exception(error)}") from error
