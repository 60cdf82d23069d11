"""Runs a long command: progress on standard error, libraries silenced, one result and its exit code."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from convert.cli.output import Output
from convert.cli.streams import text_stream
from convert.errors import EXIT_CHECK_FAILED
from convert.system.progress import Progress, StageRecord

if TYPE_CHECKING:
    from rich.console import Console


# In a log, a wait is first mentioned after this many seconds, and then at this interval.
_FIRST_MENTION, _NEXT_MENTION = 2, 30
_SILENCE = 10  # after this many seconds, a stage that says nothing is mentioned too


def run_and_show(
    work: Callable[[Progress], Any],
    show: Callable[[Any, Console], None],
    out: Output,
    if_failed: int = EXIT_CHECK_FAILED,
) -> None:
    from convert.report.terminal import console

    with quietly(out.verbose) as progress:
        result = work(progress)
    out.add(result, if_failed=if_failed)
    if not (out.as_json and result.passed):
        show(result, console(stderr=out.as_json))


@contextmanager
def quietly(verbose: bool) -> Iterator[Progress]:
    """Within it, standard error shows the stages and nothing else, unless `verbose`."""
    with silenced(verbose) as stderr, _progress_lines(stderr, spinner=not verbose) as progress:
        yield progress


@contextmanager
def silenced(verbose: bool) -> Iterator[TextIO]:
    """Yields the real standard error. By descriptor, since much of the noise comes from C++."""

    def point(stdout: int, stderr: int) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)

    with (
        os.fdopen(os.dup(1), "wb") as stdout,
        text_stream(os.dup(2), sys.stderr.encoding, closes=True) as stderr,
        open(os.devnull, "wb") as nowhere,  # noqa: PTH123
    ):
        noise = stderr if verbose else nowhere
        point(noise.fileno(), noise.fileno())
        logger, handler = logging.getLogger("convert"), logging.StreamHandler(stderr)
        if verbose:
            logger.addHandler(handler)
            logger.setLevel(logging.INFO)
        try:
            yield stderr
        finally:
            logger.removeHandler(handler)
            point(stdout.fileno(), stderr.fileno())


@contextmanager
def _progress_lines(stream: TextIO, *, spinner: bool) -> Iterator[Progress]:
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    from convert.report.terminal import console, printable

    terminal = console(file=stream)
    live = Live(console=terminal, transient=True, redirect_stdout=False, redirect_stderr=False)

    mention, running, began, ended = 0.0, "", 0.0, threading.Event()

    def report(stage: StageRecord) -> None:
        nonlocal mention, running, began
        text = printable("; ".join(stage.changes))
        if stage.seconds is not None:
            running, took = "", " cached  " if stage.cached else f"{stage.seconds:5.1f} s  "
            terminal.print(Text.assemble(f"{stage.name:<9}", (took, "dim"), text), soft_wrap=True)
        elif live.is_started:
            live.update(Spinner("dots", Text(f"{stage.name:<9}{text}")))
        elif not text:
            running, began = stage.name, time.monotonic()
            mention = began + _FIRST_MENTION
        elif time.monotonic() >= mention:
            mention = time.monotonic() + _NEXT_MENTION
            terminal.print(f"{stage.name:<9}    …    {text}", soft_wrap=True)

    def mention_silent_stages() -> None:
        while not ended.wait(1):
            if (name := running) and time.monotonic() >= max(mention + 2, began + _SILENCE):
                report(StageRecord(name, changes=[f"still running after {time.monotonic() - began:.0f} s"]))

    if spinner and terminal.is_terminal:
        live.start()
    threading.Thread(target=mention_silent_stages, daemon=True).start()
    try:
        yield report
    finally:
        ended.set()
        live.stop()
