"""Ctrl-C ends the process with 130, even while a library computes and never returns to Python."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

EXIT_INTERRUPTED = 130
_GRACE_SECONDS = 1.0
_SHOW_CURSOR = b"\x1b[?25h"


@contextmanager
def interruptible() -> Iterator[None]:
    """Scratch folders and workers go with the process however it ends, so nothing is left behind."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # a background job ignores it
        yield
        return
    handled, (reader, writer), stderr = threading.Event(), os.pipe(), os.dup(2)

    def interrupt(number: int, frame: FrameType | None) -> None:
        handled.set()
        raise KeyboardInterrupt

    def watch() -> None:
        # Python writes each signal's number at once, but runs its handler only between bytecodes.
        while os.read(reader, 1)[0] != signal.SIGINT:
            pass
        if not handled.wait(_GRACE_SECONDS):
            with suppress(OSError):
                os.write(stderr, _SHOW_CURSOR * os.isatty(stderr) + b"Interrupted.\n")
            os._exit(EXIT_INTERRUPTED)

    os.set_blocking(writer, False)
    signal.signal(signal.SIGINT, interrupt)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except SystemExit:
        if handled.is_set():  # a library has turned it into an error of its own
            raise SystemExit(EXIT_INTERRUPTED) from None
        raise
