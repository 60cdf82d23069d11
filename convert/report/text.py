"""The terminal summary of `export`, `optimize` and `validate`."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from convert.report.summary import (
    NOT_ON_A_GPU,
    Json,
    Section,
    conversion_sections,
    failed_checks,
    has_run_on_a_gpu,
    validation_sections,
)
from convert.report.terminal import printable

_MARKS = {True: Text("pass", "green"), False: Text("FAIL", "bold red"), None: Text("")}


def print_conversion(manifest: Json, console: Console) -> None:
    failed = "" if manifest["passed"] else f"{failed_checks(manifest)}: "
    _print(conversion_sections(manifest), manifest, failed, manifest["weights"]["random"], console)


def print_validation(result: Json, console: Console) -> None:
    _print(validation_sections(result), result, "", result["random_weights"], console)


def _print(sections: list[Section], result: Json, failed: str, random: bool, console: Console) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for section in sections:
        table.add_row(section.title, _MARKS[section.passed], Text("\n".join(map(printable, section.lines))))
    if not console.is_terminal:
        console.width = 10_000  # in a log, a line stays whole for grep
    console.print()
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)
    verdict = Text("PASSED", "bold green") if result["passed"] else Text("FAILED", "bold red")
    tail = f"  {failed}{printable(result['model'])}{'  (random weights)' if random else ''}"
    tail += "" if has_run_on_a_gpu(result) else f"  ({NOT_ON_A_GPU})"
    console.print(Text.assemble("\n", verdict, tail), soft_wrap=True)
