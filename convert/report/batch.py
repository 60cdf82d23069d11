"""The progress lines and the summary of `batch`."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from convert.bundle.layout import REPORT
from convert.checks.verdict import current_validations, failed_checks, has_run_on_a_gpu, parity_runs
from convert.report.parity import basis_of
from convert.report.suites import suite_of
from convert.report.summary import NOT_ON_A_GPU
from convert.report.tables import MARK_STYLES, Table
from convert.report.terminal import printable
from convert.results.batch import JobResult
from convert.results.manifest import Manifest
from convert.system.units import format_bytes

_HEADERS = ("Job", "Result", "Placement", "Parity", "Error", "Size", "Time")


def job_line(job: JobResult, number: int, total: int) -> Text:
    counter, mark = f"[{number:>{len(str(total))}}/{total}] ", _mark(job)
    return Text.assemble(
        (counter, "dim"), (f"{mark:<6}", MARK_STYLES[mark]), printable(job.name), (f"  {_time(job)}", "dim")
    )


def print_batch(jobs: Sequence[JobResult], seconds: float, console: Console) -> None:
    if not jobs:
        console.print("This shard has no jobs.")
        return
    manifests = [Manifest.from_json(job.conversion.manifest) if job.conversion else None for job in jobs]
    console.print()
    Table(_HEADERS, list(map(_row, jobs, manifests)), figures_from=4).print(console)
    for job, manifest in zip(jobs, manifests, strict=True):
        if not job.passed:
            console.print(Text(f"\n{printable(job.name)}", "bold"), soft_wrap=True)
            for line in _trouble(job, manifest):
                console.print(f"  {printable(line)}", soft_wrap=True)
    marks, built = Counter(map(_mark, jobs)), list(filter(None, manifests))
    counts = [f"{marks['pass']} of {len(jobs)} jobs in {seconds:.0f} s"]
    counts += [f"{count} up to date"] if (count := sum(job.up_to_date for job in jobs)) else []
    counts += (
        [f"{count} with random weights"]
        if (count := sum(each.passed and each.weights.random for each in built))
        else []
    )
    untried = sum(not has_run_on_a_gpu(parity_runs(each)) for each in built)
    counts += [NOT_ON_A_GPU if untried == len(jobs) else f"{untried} {NOT_ON_A_GPU}"] if untried else []
    verdict, tail = ("PASSED", "bold green"), ", ".join(counts)
    if marks["pass"] < len(jobs):
        verdict = ("FAILED", "bold red")
        tail = f"{marks['FAIL']} failed a check, {marks['ERROR']} could not be done; passed: {tail}"
    console.print(Text.assemble("\n", verdict, f"  {tail}"), soft_wrap=True)


def _mark(job: JobResult) -> str:
    return "ERROR" if job.error else "pass" if job.passed else "FAIL"


def _row(job: JobResult, manifest: Manifest | None) -> list[str]:
    if manifest is None:
        return [job.name, _mark(job), "", "", "", "", _time(job)]
    # What was seen on a GPU outranks the rest, and a failure outranks a pass.
    runs = [manifest.parity, *(entry.parity for entry in current_validations(manifest))]
    parity = max(reversed(runs), key=lambda run: (not run.passed, run.basis == "observed"))
    seen, predicted = parity.placement, manifest.audit.outcome
    placement = f"{seen['outcome']} (observed)" if seen else f"{predicted} (predicted)"
    errors = [output.relative_error for output in parity.outputs if output.measure != "elements"]
    error, size = f"{max(errors):.1e}" if errors else "", format_bytes(manifest.model_bytes)
    return [job.name, _mark(job), placement, basis_of(parity), error, size, _time(job)]


def _time(job: JobResult) -> str:
    attempt = f", attempt {job.attempts}" if job.attempts > 1 else ""
    return "up to date" if job.up_to_date else f"{job.seconds:.1f} s{attempt}"


def _trouble(job: JobResult, manifest: Manifest | None) -> list[str]:
    if manifest is None or job.conversion is None:
        return [str(job.error)]
    failed = (check for check in suite_of(job).checks if not check.passed and not check.waived)
    return [
        *(f"{check.name}: {line}" for check in failed for line in (check.message, *check.advice)),
        f"Failed {' and '.join(failed_checks(manifest))}; see {job.conversion.bundle / REPORT}",
    ]
