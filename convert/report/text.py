"""The terminal summary of `export`, `optimize` and `validate`."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from convert.checks.verdict import failed_checks, has_run_on_a_gpu, parity_runs
from convert.report.accuracy import accuracy_sections
from convert.report.section import Section
from convert.report.summary import NOT_ON_A_GPU, conversion_sections, validation_sections
from convert.report.terminal import printable
from convert.results.accuracy import EvaluationResult
from convert.results.conversion import ConversionResult, ValidationResult
from convert.results.manifest import Manifest
from convert.results.parity import ParityResult

_MARKS = {True: Text("pass", "green"), False: Text("FAIL", "bold red"), None: Text("")}


def print_conversion(result: ConversionResult, console: Console) -> None:
    manifest = Manifest.from_json(result.manifest)
    failed = "" if result.passed else f"{' and '.join(failed_checks(manifest))}: "
    _print_sections(conversion_sections(manifest), console)
    _print_verdict(
        result.passed, f"{failed}{result.model}", manifest.weights.random, parity_runs(manifest), console
    )


def print_validation(result: ValidationResult, console: Console) -> None:
    _print_sections(validation_sections(result), console)
    _print_verdict(result.passed, str(result.model), result.random_weights, [result.parity], console)


def print_evaluation(result: EvaluationResult, console: Console) -> None:
    _print_sections(accuracy_sections(result), console)
    verdict = Text("PASSED", "bold green") if result.passed else Text("FAILED", "bold red")
    verdict = Text("MEASURED", "bold") if result.passed and not result.against else verdict
    console.print(Text.assemble("\n", verdict, f"  {printable(str(result.model))}"), soft_wrap=True)


def _print_sections(sections: list[Section], console: Console) -> None:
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


def _print_verdict(
    passed: bool, subject: str, is_random: bool, runs: list[ParityResult], console: Console
) -> None:
    verdict = Text("PASSED", "bold green") if passed else Text("FAILED", "bold red")
    tail = f"  {printable(subject)}{'  (random weights)' if is_random else ''}"
    tail += "" if has_run_on_a_gpu(runs) else f"  ({NOT_ON_A_GPU})"
    console.print(Text.assemble("\n", verdict, tail), soft_wrap=True)
