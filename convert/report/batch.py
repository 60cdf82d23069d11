"""The progress lines and the summary of `batch`."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from convert.report.suites import suites_of
from convert.report.summary import (
    NOT_ON_A_GPU,
    Json,
    basis_of,
    failed_checks,
    has_run_on_a_gpu,
    standing_validations,
)
from convert.report.tables import MARK_STYLES, Table
from convert.report.terminal import printable
from convert.report.units import format_bytes

_HEADERS = ("Job", "Result", "Placement", "Parity", "Error", "Size", "Time")


def job_line(record: Json, number: int, total: int) -> Text:
    mark = _mark(record)
    return Text.assemble(
        (f"[{number:>{len(str(total))}}/{total}] ", "dim"),
        (f"{mark:<6}", MARK_STYLES[mark]),
        printable(record["job"]["name"]),
        (f"  {_time(record)}", "dim"),
    )


def print_batch(records: Sequence[Json], seconds: float, console: Console) -> None:
    if not records:
        console.print("This shard has no jobs.")
        return
    console.print()
    Table(_HEADERS, [_row(record) for record in records], figures_from=4).print(console)
    for record in (record for record in records if not record.get("passed")):
        console.print(Text(f"\n{printable(record['job']['name'])}", "bold"), soft_wrap=True)
        for line in _trouble(record):
            console.print(f"  {printable(line)}", soft_wrap=True)
    marks = Counter(map(_mark, records))
    counts = [f"{marks['pass']} of {len(records)} jobs in {seconds:.0f} s"]
    counts += [f"{count} up to date"] if (count := sum(each["job"]["up_to_date"] for each in records)) else []
    counts += [f"{count} with random weights"] if (count := sum(map(_is_random, records))) else []
    untried = sum("parity" in each and not has_run_on_a_gpu(each) for each in records)
    counts += [NOT_ON_A_GPU if untried == len(records) else f"{untried} {NOT_ON_A_GPU}"] if untried else []
    verdict, tail = ("PASSED", "bold green"), ", ".join(counts)
    if marks["pass"] < len(records):
        verdict = ("FAILED", "bold red")
        tail = f"{marks['FAIL']} failed a check, {marks['ERROR']} could not be done; passed: {tail}"
    console.print(Text.assemble("\n", verdict, f"  {tail}"), soft_wrap=True)


def _mark(record: Json) -> str:
    return "ERROR" if "error" in record else "pass" if record["passed"] else "FAIL"


def _is_random(record: Json) -> bool:
    return bool(record.get("passed") and record["weights"]["random"])


def _row(record: Json) -> list[str]:
    if "error" in record:
        return [record["job"]["name"], _mark(record), "", "", "", "", _time(record)]
    # What was seen on a GPU outranks the rest, and a failure outranks a pass.
    runs = [record["parity"], *(entry["parity"] for entry in standing_validations(record["validations"]))]
    parity = max(reversed(runs), key=lambda run: (not run["passed"], run["basis"] == "observed"))
    seen = parity.get("placement")
    errors = [output["relative_error"] for output in parity["outputs"] if output["measure"] != "elements"]
    return [
        record["job"]["name"],
        _mark(record),
        f"{seen['outcome']} (observed)" if seen else f"{record['audit']['outcome']} (predicted)",
        basis_of(parity),
        f"{max(errors):.1e}" if errors else "",
        format_bytes(record["size"]["bytes"]),
        _time(record),
    ]


def _time(record: Json) -> str:
    job = record["job"]
    attempt = f", attempt {job['attempts']}" if job["attempts"] > 1 else ""
    return "up to date" if job["up_to_date"] else f"{job['seconds']:.1f} s{attempt}"


def _trouble(record: Json) -> list[str]:
    if "error" in record:
        return [record["error"]]
    failed = (check for check in suites_of([record])[0].checks if not check.passed and not check.waived)
    return [
        *(f"{check.name}: {line}" for check in failed for line in (check.message, *check.advice)),
        f"Failed {failed_checks(record)}; see {record['model'].removesuffix('model.onnx')}report.html",
    ]
