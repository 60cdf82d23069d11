"""The sentences that describe a parity check, and where it ran."""

import re
from typing import Any

from convert.report.section import BASES, Section
from convert.results.parity import ParityResult
from convert.results.placement import AuditResult, Live
from convert.results.sizes import BATCH_OF
from convert.system.units import format_share

STEPS = "Steps"
CACHE_PORT = re.compile(r"(past|present|cross)\.\d+\.(key|value)\b")


def parity_sections(parity: ParityResult) -> list[Section]:
    further = [run.further for run in parity.runs]
    sections = [
        Section(
            _title(run) if any(run is it for it in further) else "Parity",
            not run.failures,
            parity_lines(run),
        )
        for run in parity.runs
    ]
    if diagnosis := parity.diagnosis:
        sections += [Section("Cause", None, [diagnosis.detail]), Section("Fix", None, [diagnosis.fix])]
    return sections


def _title(further: ParityResult) -> str:
    return "Batches" if further.samples[0]["name"].startswith(BATCH_OF) else STEPS


def live_lines(audit: AuditResult, live: Live) -> list[str]:
    """All that a report of a wrong prediction needs."""
    lines = [f"Observed on {runtime_text(live.runtime)}."]
    if live.agrees:
        return [*lines, f"The prediction for {audit.target} agrees."]
    lines += [
        f"The prediction of convert {live.runtime['convert']} for {audit.target} differs. "
        "Please report these lines:",
        f"outcome: predicted {live.predicted_outcome}, observed {audit.outcome}; "
        f"partitions: predicted {live.predicted_partitions}, observed {audit.partitions}",
    ]
    groups: dict[tuple[str, ...], list[str]] = {}
    for each in live.differences:
        groups.setdefault((each.op, each.predicted, each.reason, each.observed), []).append(each.node)
    return lines + [
        f"{len(nodes):,} × {op}: predicted {was}{f' [{reason}]' if reason else ''}, "
        f"observed {now}; first at {nodes[0]}"
        for (op, was, reason, now), nodes in groups.items()
    ]


def basis_of(parity: ParityResult) -> str:
    return {"cpu": "on the CPU", "emulated": "emulated", "reference": "on MIGraphX's reference kernels"}.get(
        parity.basis, f"observed on {parity.provider}"
    )


def runtime_text(runtime: dict[str, Any]) -> str:
    gpu = f", {runtime['gpu']} ({runtime['gfx']}), device {runtime['device']}" if runtime["gpu"] else ""
    providers = " and ".join(runtime["providers"])
    software = (
        f"MIGraphX {runtime['migraphx']}"
        if runtime.get("migraphx")
        else f"ONNX Runtime {runtime['onnxruntime']}"
    )
    return f"{providers} in {software}, Python {runtime['python']}{gpu}"


def parity_lines(parity: ParityResult) -> list[str]:
    kinds = [sample["kind"] for sample in parity.samples]
    counts = ", ".join(counted(kinds.count(kind), kind) for kind in dict.fromkeys(kinds))
    lines = [
        BASES[parity.basis].format(provider=parity.provider, precision=(parity.precision or "fp16").upper())
        + ", not on an AMD GPU" * (parity.provider == "cuda"),
        *([runtime_text(parity.runtime)] if parity.runtime else []),
        *([_seen_placement(parity.placement)] if parity.placement else []),
        f"against {parity.reference}, on {counts}",
    ]
    cache = [each for each in parity.outputs if CACHE_PORT.match(each.name)]
    cache.sort(key=lambda each: each.relative_error)
    for output in (*(each for each in parity.outputs if not CACHE_PORT.match(each.name)), *cache[-1:]):
        if any(sample.mismatch and not sample.measure for sample in output.samples):
            continue  # it has no figures; a failure below says why
        figures = (
            [f"error {output.relative_error:.1e} (limit {output.tolerance or parity.tolerance:g})"]
            if output.measure != "elements"
            else []
        )
        if output.noise is not None:
            figures = [
                f"noise {output.noise:.2g} (limit {output.tolerance:g})",
                f"error {output.relative_error:.1e}",
            ]
        if output.worst_channel and output.worst_channel.error > output.relative_error:
            figures.append(f"worst channel {output.worst_channel.error:.1e}")
        figures += [f"cosine {output.cosine:.6f}"] if output.cosine is not None and figures else []
        figures += [f"{output.non_finite:,} non-finite"] if output.non_finite else []
        if output.agreement is not None:
            measure = "values" if output.measure == "elements" else output.measure
            figures.append(f"{measure} agreement {format_share(output.agreement)}")
        worst = f", the worst of the cache's {len(cache)} tensors" if CACHE_PORT.match(output.name) else ""
        lines.append(f"{output.name}{worst}: {', '.join(figures)}")
    for failure in parity.failures:
        lines.append(": ".join(filter(None, [failure.code, failure.output, failure.detail])))
    return lines


def _seen_placement(placement: dict[str, Any]) -> str:
    count = len(placement["on_cpu"])
    text = {"gpu": "every node on the GPU", "fails": "unknown", "cpu": "every node on the CPU"}.get(
        placement["outcome"], f"{count:,} {'node' if count == 1 else 'nodes'} on the CPU"
    )
    return f"observed placement: {text}" + ("" if placement["agrees"] else ", which is not as predicted")


def counted(count: int, kind: str) -> str:
    noun = {"user": "given sample", "synthetic": "synthetic sample", "zeros": "all-zero input"}.get(
        kind, kind
    )
    return f"{count} {noun}{'s' if count > 1 else ''}"
