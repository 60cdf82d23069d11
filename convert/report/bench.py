"""The results of `bench`, as one table."""

from collections.abc import Sequence

from rich.console import Console

from convert.report.markup import as_markdown
from convert.report.tables import Table
from convert.report.terminal import printable
from convert.results.bench import BenchResult

_FIGURES = {
    "compile_seconds": ("Compile s", "{:.2f}"),
    "first_run_seconds": ("First run s", "{:.3f}"),
    "median_ms": ("Median ms", "{:.3f}"),
    "p95_ms": ("p95 ms", "{:.3f}"),
    "throughput": ("Items/s", "{:,.1f}"),
    "speedup": ("Speed-up", "{:.2f}×"),
    "against_first_model": ("To first model", "{:.2f}×"),
}


def print_bench(results: Sequence[BenchResult], console: Console) -> None:
    _table(results).print(console)
    console.print()
    for line in _remarks(results):
        console.print(printable(line), soft_wrap=True)


def bench_markdown(results: Sequence[BenchResult]) -> str:
    return (
        _table(results).markdown() + "\n" + "".join(f"- {as_markdown(line)}\n" for line in _remarks(results))
    )


def _table(results: Sequence[BenchResult]) -> Table:
    figures = dict(list(_FIGURES.items())[: None if len(results) > 1 else -1])
    rows = [
        [
            result.model,
            timing.precision.upper(),
            timing.provider + " + cpu" * (timing.placement == "split") + " (failed)" * bool(timing.error),
            str(result.batch),
            *(
                "" if vars(timing)[key] is None else form.format(vars(timing)[key])
                for key, (_, form) in figures.items()
            ),
        ]
        for result in results
        for timing in result.timings
    ]
    return Table(
        ["Model", "Precision", "Provider", "Batch", *(title for title, _ in figures.values())], rows, 3
    )


def _remarks(results: Sequence[BenchResult]) -> list[str]:
    timings = [(result.model, timing) for result in results for timing in result.timings]
    used = [
        ", ".join(
            filter(None, [each.get("framework") or f"ONNX Runtime {each['onnxruntime']}", each.get("gpu")])
        )
        for each in (timing.runtime for _, timing in timings)
    ]
    base = (
        "the CPU provider" if any(timing.provider == "cpu" for _, timing in timings) else "the first provider"
    )
    is_on_amd = any(each.provider in ("migraphx", "rocm") and not each.error for _, each in timings)
    return [
        *(f"{model} on {timing.provider}: {timing.error}" for model, timing in timings if timing.error),
        f"Measured on this machine with {'; '.join(dict.fromkeys(used))}.",
        f"Times include copying inputs and outputs. Speed-up is over {base}.",
        *dict.fromkeys(note for result in results for note in result.notes),
        *([] if is_on_amd else ["No time here was measured on an AMD GPU."]),
    ]
