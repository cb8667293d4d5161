"""The supervisor process. It exchanges messages with its client on standard input and output."""

import logging
import logging.handlers
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Any

from evrig_core.errors import InputError
from evrig_core.user_code import describe_exception
from hil import operating_system
from hil.errors import BenchError
from hil.supervisor.connection import PIPE_BUFFER_BYTES, read_messages, write_messages
from hil.supervisor.messages import Stop, Stopped
from hil.supervisor.server import Supervisor


def forward_requests(requests: Iterator[Any], supervisor: Supervisor) -> None:
    """Pass the client's requests on, and stop the run when the client is gone."""
    for request in requests:
        if request is not None:
            supervisor.requests.put(request)
    supervisor.requests.put(Stop(BenchError("the client has ended")))


def watch_parent(supervisor: Supervisor, parent_id: int) -> None:
    """Detect a dead client whose forked child still holds the pipes open."""
    while os.getppid() == parent_id:
        threading.Event().wait(0.1)
    supervisor.requests.put(Stop(BenchError("the client has ended")))


def main() -> None:
    parent_id = os.getppid()
    operating_system.apply_raised_priority()
    # Whatever a driver prints or reads must stay out of the messages.
    requests = read_messages(os.fdopen(os.dup(0), "rb"))
    reply_stream = os.fdopen(os.dup(1), "wb", PIPE_BUFFER_BYTES)
    operating_system.resize_pipe(reply_stream.fileno(), PIPE_BUFFER_BYTES)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    replies: SimpleQueue[object] = SimpleQueue()
    writer = threading.Thread(target=write_messages, args=(replies, reply_stream, Stopped))
    writer.start()
    try:
        setup, log_level = next(filter(None, requests))
        logging.basicConfig(handlers=[logging.handlers.QueueHandler(replies)], format="%(message)s")
        logging.getLogger("hil").setLevel(log_level)
        logging.captureWarnings(True)
        hardware, options = pickle.loads(setup)
        supervisor = Supervisor(hardware, options, replies.put)
    except BaseException as error:
        replies.put(
            Stopped(InputError(f"the supervisor cannot start: {describe_exception(error)}"))
        )
    else:

        def stop_run(*_: object) -> None:
            supervisor.requests.put(Stop(BenchError("the supervisor was told to terminate")))

        def stop_run_and_wait() -> None:
            stop_run()
            supervisor.is_safe.wait()

        for number in operating_system.TERMINATION_SIGNALS:
            signal.signal(number, stop_run)
        operating_system.install_console_handler(stop_run_and_wait)
        operating_system.prevent_sleep()
        threading.Thread(target=forward_requests, args=(requests, supervisor), daemon=True).start()
        threading.Thread(target=watch_parent, args=(supervisor, parent_id), daemon=True).start()
        supervisor.run()
    while writer.is_alive() and os.getppid() == parent_id:
        writer.join(0.1)
    os._exit(0)  # a driver's thread may be blocked for ever


if __name__ == "__main__":
    main()
