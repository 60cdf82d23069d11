"""What every command shares: JSON Lines, report files, and errors without a traceback."""

import json
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from convert.errors import ConvertError, as_convert_error

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines and nothing else.")
verbose_option = click.option("--verbose", "-v", is_flag=True, help="Show library warnings and tracebacks.")


@dataclass
class ReportFiles:
    """Where --junit and --markdown go. They are written whatever happens, so CI never shows an old pass."""

    command: str
    junit: str | None = None
    markdown: str | None = None
    results: list[dict[str, Any]] = field(default_factory=list)

    def prepare(self) -> None:
        """Fails before the work if a file cannot be written. What it writes stands if the run is killed."""
        try:
            self._write([{"model": f"convert {self.command}", "error": "The run has not finished."}])
        except ConvertError:
            self.junit = self.markdown = None
            raise

    def finish(self, exit_code: int) -> int:
        try:
            self._write(self.results)
        except Exception as error:
            return max(exit_code, report_error(error, model=(), as_json=False, verbose=False))
        return exit_code

    def _write(self, results: list[dict[str, Any]]) -> None:
        if self.junit or self.markdown:
            from convert.report.files import write_reports

            paths = (Path(name).expanduser() if name else None for name in (self.junit, self.markdown))
            write_reports(self.command, results, *paths)


def print_json(record: dict[str, Any]) -> None:
    click.echo(json.dumps(record, allow_nan=False))


def report_error(
    error: Exception,
    *,
    model: str | Sequence[str],
    as_json: bool,
    verbose: bool,
    to: ReportFiles | None = None,
) -> int:
    """Print any error as its cause and its fix, and return its exit code."""
    from convert.report.terminal import printable

    if verbose:
        traceback.print_exception(error)
    known = as_convert_error(error)
    click.echo(f"Error: {printable(known.cause)}", err=True)
    if known.fix:
        click.echo(printable(known.fix), err=True)
    for name in [model] if isinstance(model, str) else model:
        record = {"model": name, "error": str(known)}
        if as_json:
            print_json(record)
        if to:
            to.results.append(record)
    return known.exit_code
