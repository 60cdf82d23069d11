"""The placement check: whether an audit's prediction is good enough to deploy."""

import shlex
from collections import Counter
from collections.abc import Collection, Sequence

from convert.errors import BadInputError, did_you_mean
from convert.results.placement import AuditWarning, Cause, Prediction
from convert.targets.advice import allow_flag
from convert.targets.reasons import Hazard

_OPS_NAMED = 4


def check_warning_codes(codes: Sequence[str]) -> None:
    known = [hazard.value for hazard in Hazard]
    for code in codes:
        if code not in known:
            fix = did_you_mean(code, known) or f"Use one of {', '.join(known)}."
            raise BadInputError(f"Unknown warning code {code!r}.", fix)


def placement_failures(
    prediction: Prediction, allow_cpu: Collection[str] = (), allow_warnings: Collection[str] = ()
) -> list[str]:
    """One line for each reason to fail, with what to do. Nothing can allow a model that will not load."""
    if prediction.outcome == "fails":
        fatal = {node.reason for node in prediction.nodes if node.placement == "fails"}
        return [_line(cause) for cause in prediction.causes if cause.reason in fatal or not cause.op]
    return _cpu_failures(prediction, allow_cpu) + _warning_failures(prediction, allow_warnings)


def off_gpu_failures(seen: Prediction, allow_cpu: Collection[str], *, gated: bool) -> list[str]:
    """Why a run does not count as one on the GPU. Nothing can allow a run that did no work there."""
    if seen.outcome == "fails":
        return placement_failures(seen)
    stranded = _cpu_failures(seen, allow_cpu) if gated else []
    if not any(node.real_work and node.placement not in ("cpu", "folded") for node in seen.nodes):
        return ["The provider took none of the work, and the whole model ran on the CPU.", *stranded]
    return stranded


def summarise(prediction: Prediction, target: str, failures: Sequence[str]) -> str:
    placed = Counter(node.placement for node in prediction.nodes)
    on_cpu, running = placed["cpu"], len(prediction.nodes) - placed["folded"]
    working_on_cpu = sum(node.placement == "cpu" and node.real_work for node in prediction.nodes)
    if prediction.outcome == "fails":
        consequence = "the model will not load or run"
    elif running == 0:
        consequence = "no node is left to run"
    elif prediction.outcome == "cpu":
        consequence = "the whole model runs on the CPU, and the GPU stays idle"
    elif prediction.outcome == "gpu":
        consequence = "every node runs on the GPU"
    elif working_on_cpu == 0:
        consequence = "all real work runs on the GPU, and only shape arithmetic on the CPU"
    else:
        consequence = f"{on_cpu:,} of {running:,} nodes {'runs' if on_cpu == 1 else 'run'} on the CPU"
    if working_on_cpu and not failures:
        consequence += ", as allowed"
    if prediction.outcome != "fails" and any(warning.changes_results for warning in prediction.warnings):
        consequence += ", but results can differ from the CPU's"
    return f"{'Fails' if failures else 'Passes'} on {target}: {consequence}."


def _cpu_failures(prediction: Prediction, allow_cpu: Collection[str]) -> list[str]:
    stranded = Counter(
        (node.reason, node.op)
        for node in prediction.nodes
        if node.placement == "cpu" and node.real_work and node.op not in allow_cpu
    )
    roots = {(cause.reason, cause.op) for cause in prediction.causes}
    dragged: Counter[str] = Counter()
    for (reason, op), count in stranded.items():
        if (reason, op) not in roots:
            dragged[op] += count
    # An allowed cause is still the thing to fix while it drags other nodes along.
    lines = [_line(cause) for cause in prediction.causes if dragged or (cause.reason, cause.op) in stranded]
    if dragged:
        names = [op for op, _ in dragged.most_common()]
        listed = ", ".join(names[:_OPS_NAMED]) + (", …" if len(names) > _OPS_NAMED else "")
        count, flags = (
            dragged.total(),
            "--allow-cpu." if names[_OPS_NAMED:] else " ".join(map(allow_flag, names)),
        )
        lines.append(
            f"{count:,} more {'node follows' if count == 1 else 'nodes follow'} to the CPU ({listed}). "
            f"Fix the causes above, or allow each operator with {flags}"
        )
    return lines


def _warning_failures(prediction: Prediction, allow_warnings: Collection[str]) -> list[str]:
    groups: dict[tuple[str, str], list[AuditWarning]] = {}
    for warning in prediction.warnings:
        if warning.changes_results and warning.code not in allow_warnings:
            groups.setdefault((warning.code, warning.detail), []).append(warning)
    return [
        f"{len(group):,} × {detail}. {group[0].fix} To accept it: --allow-warning {shlex.quote(code)}"
        for (code, detail), group in groups.items()
    ]


def _line(cause: Cause) -> str:
    subject = f"{cause.count:,} × {cause.op}" if cause.op else "The model"
    return " ".join(f"{subject}: {cause.detail}. {cause.fix}".split())
