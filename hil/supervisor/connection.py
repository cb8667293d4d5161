"""The client's connection to a supervisor, which runs in a child process or in a thread."""

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

lazy import cloudpickle

from evrig_core.errors import InputError
from evrig_core.user_code import describe_exception
from hil.errors import InstrumentError, UnsafeError
from hil.operating_system import start_detached_process
from hil.supervisor.hardware import Hardware
from hil.supervisor.messages import Connected, RunOptions, Stopped
lazy from hil.supervisor.server import Supervisor

# Each system call costs a wait for the interpreter lock, so it should move many blocks.
PIPE_BUFFER_BYTES = 1 << 20
HEARTBEAT_INTERVAL_S = 0.25
MAX_MISSED_HEARTBEATS = 12  # counted, not timed, since the client may have been suspended


def read_messages(stream: IO[bytes]) -> Iterator[Any]:
    """Yield the messages of a pipe until its writer is gone."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)


def write_messages(messages: SimpleQueue[object], stream: IO[bytes], last_type: type) -> None:
    """Write `messages` to a pipe up to one of `last_type`, and None as a heartbeat when idle."""
    message = None
    with suppress(OSError), stream:
        while not isinstance(message, last_type):
            try:
                message = messages.get(timeout=HEARTBEAT_INTERVAL_S)
            except Empty:
                message = None
            stream.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            if messages.empty():
                stream.flush()


class Connection:
    """Queues to and from a supervisor in a thread. A signal handler may use `requests`."""

    def __init__(self, hardware: Hardware, options: RunOptions) -> None:
        self.replies: SimpleQueue[object] = SimpleQueue()
        self.result: Stopped | None = None
        self.requests: SimpleQueue[object]
        self._thread = threading.Thread(
            target=self._create_supervisor(hardware, options), daemon=True
        )
        self._thread.start()

    def _create_supervisor(self, hardware: Hardware, options: RunOptions) -> Callable[[], None]:
        """Create the supervisor, and return the function that runs until `result` is set."""
        supervisor = Supervisor(hardware, options, self._accept_reply)
        self.requests = supervisor.requests
        return supervisor.run

    def _accept_reply(self, reply: object) -> None:
        if isinstance(reply, Stopped):
            self.result = reply
        self.replies.put(reply)

    def wait_until_stopped(self) -> None:
        self._thread.join()


class ProcessConnection(Connection):
    """Queues to and from a supervisor process. If that dies or hangs, the client switches off."""

    def _create_supervisor(self, hardware: Hardware, options: RunOptions) -> Callable[[], None]:
        try:
            setup = cloudpickle.dumps((hardware, options))
        except Exception as error:
            raise InputError(
                f"{hardware.name} cannot be copied to the supervisor process; open its connections"
                f" in __enter__, not in __init__ ({describe_exception(error)})"
            ) from error
        self._hardware, self._is_connected, self._missed_count = hardware, False, 0
        self._process = start_detached_process(
            [sys.executable, "-P", "-m", "hil.supervisor"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=PIPE_BUFFER_BYTES,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, map(Path, sys.path)))},
        )
        self.requests = SimpleQueue()
        self.requests.put((setup, logging.getLogger("hil").getEffectiveLevel()))
        arguments = self.requests, self._process.stdin, Stopped
        threading.Thread(target=write_messages, args=arguments, daemon=True).start()
        threading.Thread(target=self._watch_heartbeat, daemon=True).start()
        return self._receive_replies

    def _watch_heartbeat(self) -> None:
        while True:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(HEARTBEAT_INTERVAL_S)
                return
            self._missed_count += self._is_connected and self._hardware.has_outputs
            if self._missed_count > MAX_MISSED_HEARTBEATS:
                self._process.kill()

    def _receive_replies(self) -> None:
        assert self._process.stdout
        result = None
        with suppress(Exception), self._process.stdout as stream:  # an unknown class is fatal too
            for reply in read_messages(stream):
                self._missed_count = 0
                self._is_connected |= isinstance(reply, Connected)
                if isinstance(reply, Stopped):
                    result = reply
                    break
                if reply is not None:
                    self._accept_reply(reply)
        self._process.kill()
        status = self._process.wait()
        self.requests.put(result := result or self._replace_supervisor(status))  # ends the writer
        self._accept_reply(result)

    def _replace_supervisor(self, status: int) -> Stopped:
        try:
            if self._is_connected:  # else no output is on, and the bench may be another run's
                self._hardware.force_safe_state()
        except UnsafeError as error:
            return Stopped(error)
        cause = "hung" if self._missed_count > MAX_MISSED_HEARTBEATS else f"died (status {status})"
        name = self._hardware.name
        return Stopped(InstrumentError(f"{name}: the supervisor {cause}; the outputs are off"))
