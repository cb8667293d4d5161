"""The thread that writes the supervisor's journal, so that a slow disk cannot delay a limit."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from hil.supervisor.messages import Block, JournalOpened, RunOptions
from recordings.journal import Journal


class JournalWriter:
    """Appends each block to the journal of `options`, if it has one, and then sends it.

    With `reads_ahead`, no output is at risk, and the caller's thread does both. That is faster.
    """

    def __init__(
        self,
        options: RunOptions,
        send: Callable[[object], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._send, self._on_error = send, on_error
        self._blocks: SimpleQueue[Block | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._journal: Journal | None = None
        self._lock, self._is_closed = threading.Lock(), False
        if options.recording_path:
            self._journal = Journal(options.recording_path, overwrite=options.overwrite).__enter__()
            send(JournalOpened())
            if not options.reads_ahead:
                self._thread = threading.Thread(target=self._write_blocks, daemon=True)
                self._thread.start()

    def submit_block(self, block: Block) -> None:
        (self._blocks.put if self._thread else self._write_block)(block)

    def release_journal(self) -> None:
        """Close the journal after the blocks submitted so far, without waiting for the thread."""
        if self._thread:
            self._blocks.put(None)
        else:
            self._close_journal()

    def wait_until_released(self) -> None:
        if self._thread:
            self._thread.join()

    def _write_block(self, block: Block) -> None:
        with self._lock:
            if self._journal and not self._is_closed:
                self._journal.append(block.recording)
            self._send(block)

    def _close_journal(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._journal:
                self._journal.close()

    def _write_blocks(self) -> None:
        try:
            while block := self._blocks.get():
                self._write_block(block)
        except Exception as error:
            self._on_error(error)
        finally:
            self._close_journal()
