"""What every command shares: JSON Lines on standard output, and errors without a traceback."""

import errno
import json
import traceback
from typing import Any

import click

from convert.errors import ConversionError, ConvertError, MissingRequirementError, brief

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines and nothing else.")
verbose_option = click.option("--verbose", "-v", is_flag=True, help="Show library warnings and tracebacks.")


def print_json(record: dict[str, Any]) -> None:
    click.echo(json.dumps(record, allow_nan=False))


def report_error(error: Exception, *, model: str, as_json: bool, verbose: bool) -> int:
    """Print any error as its cause and its fix, and return its exit code."""
    from convert.report.terminal import printable

    if verbose:
        traceback.print_exception(error)
    known = _as_convert_error(error)
    click.echo(f"Error: {printable(known.cause)}", err=True)
    if known.fix:
        click.echo(printable(known.fix), err=True)
    if as_json:
        print_json({"model": model, "error": str(known)})
    return known.exit_code


def _as_convert_error(error: Exception) -> ConvertError:
    if isinstance(error, ConvertError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return MissingRequirementError(
            "The disk is full.",
            "Free some space, or choose other disks with -o and TMPDIR.",
        )
    if isinstance(error, MemoryError):
        return MissingRequirementError("Out of memory.", "Use a smaller batch or input, or a larger machine.")
    # Python would exit 1 here, which a pipeline reads as "done, and a check failed".
    return ConversionError(
        f"Unexpected {type(error).__name__}: {brief(error)}",
        "This is a bug in convert. Run again with --verbose and report the traceback.",
    )
