"""Runs a long command: progress on standard error, libraries silenced, one result and its exit code."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from convert.cli.output import print_json, report_error
from convert.errors import EXIT_CHECK_FAILED

if TYPE_CHECKING:
    from rich.console import Console

    from convert.pipeline.run import Progress, Stage


def run_and_exit(
    work: Callable[[Progress], dict[str, Any]],
    show: Callable[[dict[str, Any], Console], None],
    *,
    model: str,
    as_json: bool,
    verbose: bool,
) -> NoReturn:
    from convert.report.terminal import console

    if verbose:
        logger = logging.getLogger("convert")
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
    try:
        with _libraries_silenced(verbose) as stderr, _progress_lines(stderr, spinner=not verbose) as progress:
            result = work(progress)
    except Exception as error:
        sys.exit(report_error(error, model=model, as_json=as_json, verbose=verbose))
    if as_json:
        print_json(result)
    if not (as_json and result["passed"]):
        show(result, console(stderr=as_json))
    sys.exit(0 if result["passed"] else EXIT_CHECK_FAILED)


@contextmanager
def _libraries_silenced(verbose: bool) -> Iterator[TextIO]:
    """Yields the real standard error. By descriptor, since much of the noise comes from C++."""

    def point(stdout: int, stderr: int) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)

    with (
        os.fdopen(os.dup(1), "wb") as stdout,
        os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="backslashreplace") as stderr,
        open(os.devnull, "wb") as nowhere,  # noqa: PTH123
    ):
        noise = stderr if verbose else nowhere
        point(noise.fileno(), noise.fileno())
        try:
            yield stderr
        finally:
            point(stdout.fileno(), stderr.fileno())


@contextmanager
def _progress_lines(stream: TextIO, *, spinner: bool) -> Iterator[Progress]:
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    from convert.report.terminal import console, printable

    terminal = console()
    terminal.file = stream
    live = Live(console=terminal, transient=True, redirect_stdout=False, redirect_stderr=False)

    def report(stage: Stage) -> None:
        if stage.seconds is None:
            live.update(Spinner("dots", stage.name))
        else:
            line = Text.assemble(
                f"{stage.name:<9}", (f"{stage.seconds:5.1f} s  ", "dim"), printable("; ".join(stage.changes))
            )
            terminal.print(line, soft_wrap=True)

    if spinner and terminal.is_terminal:
        live.start()
    try:
        yield report
    finally:
        live.stop()
