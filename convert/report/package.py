"""The result of `package` in a terminal."""

from rich.console import Console
from rich.text import Text

from convert.report.terminal import printable
from convert.results.deployment import PackageResult


def print_package(result: PackageResult, console: Console) -> None:
    for model in result.models:
        version = f", version {model.version}" if model.version else ""
        line = f"{'Wrote' if model.is_new else 'Up to date:'} {model.folder}{version}"
        console.print(Text(printable(line), "bold"), soft_wrap=True)
    for note in result.notes:
        console.print(Text(printable(note)), soft_wrap=True)
