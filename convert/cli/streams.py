"""Output that nobody reads any more, as behind `| head`, is dropped. It must not change the exit code."""

import io
from typing import Any, TextIO


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def text_stream(descriptor: int, encoding: str | None, *, closes: bool = False) -> TextIO:
    """A narrow locale must not fail a finished run either."""
    raw = _Forgiving(descriptor, "w", closefd=closes)
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)
