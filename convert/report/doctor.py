"""The findings of `doctor` in a terminal. A command stays on one line, to be copied."""

from rich.console import Console
from rich.text import Text

from convert.report.terminal import printable
from convert.runtime.doctor.findings import DoctorResult

_MARKS = {
    "ok": ("ok", "green"),
    "note": ("note", "dim"),
    "warning": ("warning", "yellow"),
    "error": ("ERROR", "bold red"),
}


def print_doctor(result: DoctorResult, console: Console) -> None:
    runtime = result.runtime
    console.print(
        printable(f"Python {runtime['python']}, {runtime['executable']}"), end="\n\n", soft_wrap=True
    )
    for finding in result.findings:
        mark, style = _MARKS[finding.level]
        console.print(Text.assemble((f"{mark:<9}", style), printable(finding.detail)), soft_wrap=True)
        if finding.fix:
            console.print(Text.assemble(" " * 9, ("Fix: ", "cyan"), printable(finding.fix)), soft_wrap=True)
    console.print()
    if result.passed:
        console.print(Text.assemble(("READY", "bold green"), "  a model ran on the GPU"))
    else:
        console.print(Text.assemble(("NOT READY", "bold red"), "  fix the first error, and run this again"))
