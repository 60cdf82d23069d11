"""What every command shares: JSON Lines, report files, and errors without a traceback."""

import functools
import json
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from convert.cli.options import Decorator
from convert.errors import EXIT_CHECK_FAILED, ConvertError, as_convert_error

_FLAGS = {
    "junit": click.option("--junit", metavar="FILE", help="Also write the result as JUnit XML."),
    "markdown": click.option("--markdown", metavar="FILE", help="Also write the result as Markdown."),
    "as_json": click.option("--json", "as_json", is_flag=True, help="Print JSON Lines and nothing else."),
    "verbose": click.option(
        "--verbose", "-v", is_flag=True, help="Show every detail, library warnings and tracebacks."
    ),
}


@dataclass
class Output:
    """The files of --junit and --markdown are written whatever happens, so CI never shows an old pass."""

    command: str
    as_json: bool = False
    verbose: bool = False
    junit: str | None = None
    markdown: str | None = None
    exit_code: int = 0
    _suites: list[Any] = field(default_factory=list)

    @contextmanager
    def exiting(self, models: Sequence[str]) -> Iterator[None]:
        """For a command's whole work: it ends the process. An error counts for each of the `models`."""
        with self.catching(models):
            self._write_unfinished()
            yield
        with self.catching(()):
            self._write(self._suites)
        sys.exit(self.exit_code)

    @contextmanager
    def catching(self, models: Sequence[str]) -> Iterator[None]:
        """Prints any error as its cause and its fix, and goes on."""
        try:
            yield
        except Exception as error:
            from convert.report.terminal import printable

            if self.verbose:
                traceback.print_exception(error)
            known = as_convert_error(error)
            click.echo(
                "\n".join(map(printable, filter(None, (f"Error: {known.cause}", known.fix)))), err=True
            )
            self.exit_code = max(self.exit_code, known.exit_code)
            for model in models:
                self.print_json({"model": model, "error": str(known)})
                self._suites += self._error_suite(model, str(known))

    def add(self, result: Any, *, if_failed: int = EXIT_CHECK_FAILED) -> None:
        """Any command's result."""
        self.exit_code = max(self.exit_code, 0 if result.passed else if_failed)
        if self.as_json:
            self.print_json(result.to_json())
        if self.junit or self.markdown:
            from convert.report.suites import suite_of

            self._suites.append(suite_of(result))

    def print_json(self, record: dict[str, Any]) -> None:
        if self.as_json:
            click.echo(json.dumps(record, allow_nan=False))

    def _write_unfinished(self) -> None:
        """Fails before the work if a file cannot be written. What it writes remains if the run is killed."""
        try:
            self._write(self._error_suite(f"convert {self.command}", "The run has not finished."))
        except ConvertError:
            self.junit = self.markdown = None
            raise

    def _error_suite(self, name: str, error: str) -> list[Any]:
        if not (self.junit or self.markdown):
            return []
        from convert.report.suites import Suite

        return [Suite(name, False, error=error)]

    def _write(self, suites: list[Any]) -> None:
        if self.junit or self.markdown:
            from convert.report.files import write_reports

            paths = (Path(name).expanduser() if name else None for name in (self.junit, self.markdown))
            write_reports(self.command, suites, *paths)


def output_flags(*names: str) -> Decorator:
    """These flags, or all four. The command gets them as one argument, `out`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def command(**given: Any) -> Any:
            stated = {name: given.pop(name) for name in names or _FLAGS}
            return function(out=Output(click.get_current_context().info_name or "", **stated), **given)

        decorated: Callable[..., Any] = command
        for name in reversed(names or _FLAGS):
            decorated = _FLAGS[name](decorated)
        return decorated

    return decorate
