"""The placement that a provider really chooses: for `audit --live`, and for every check on a GPU."""

import dataclasses
from pathlib import Path

import numpy as np

from convert.bundle.layout import model_file
from convert.checks.audit import judged, with_precision
from convert.graph.signature import inputs_of
from convert.graph.skeleton import Skeleton, read_skeleton
from convert.placement.observed import differences, failed_to_load, observed
from convert.placement.predict import predict
from convert.results.placement import AuditResult, Live, Prediction
from convert.runtime.child_process import ChildResult
from convert.runtime.execution import Waiting, execute
from convert.runtime.providers import AMD_PROVIDERS, NO_PLACEMENT, Backend
from convert.system.arrays import Arrays
from convert.system.progress import Timeline
from convert.targets.registry import Target, get_target
from convert.version import __version__

# A CUDA provider has much the kernels of the ROCm provider, which was made from it.
_NEAREST_TARGET = {"migraphx": "ort-1.27-migraphx", "rocm": "ort-1.22-rocm", "cuda": "ort-1.22-rocm"}


def audit_live(path: str | Path, backend: Backend, timeline: Timeline) -> AuditResult:
    skeleton = read_skeleton(file := model_file(Path(path)))
    predicted = predict(skeleton, file, target := _target_of(backend, backend.settings.target))
    # MIGraphX compiles some partitions at their first run, so loading alone does not refute a failure.
    feeds = [_zeros(skeleton)] if predicted.outcome == "fails" else []
    with timeline.stage("provider") as changes:
        answer = execute(backend, file, feeds, basic=True, waiting=timeline.waiting)
        changes.append(f"{path} on {backend.name}")
    audit = _observed_audit(file, skeleton, target, predicted, backend, answer)
    return dataclasses.replace(with_precision(audit, skeleton.model), model=str(path))


def placement_of_run(file: Path, backend: Backend, answer: ChildResult, waiting: Waiting) -> AuditResult:
    """`answer` is that of a session with all optimisations, in which fused nodes have lost their names."""
    if answer.placement and not answer.placement.only and "cpu" in answer.placement.providers:
        answer = execute(backend, file, basic=True, waiting=waiting)
    elif answer.placement and not answer.placement.only:
        everywhere = dataclasses.replace(answer.placement, only=backend.name, nodes=())
        answer = dataclasses.replace(answer, placement=everywhere)
    skeleton, target = read_skeleton(file), _target_of(backend, "auto")
    return _observed_audit(file, skeleton, target, predict(skeleton, file, target), backend, answer)


def _observed_audit(
    file: Path,
    skeleton: Skeleton,
    target: Target,
    predicted: Prediction,
    backend: Backend,
    answer: ChildResult,
) -> AuditResult:
    if answer.error or not answer.placement:
        seen = failed_to_load(skeleton, answer.error or NO_PLACEMENT, predicted)
    else:
        seen = observed(skeleton, file, target, answer.placement)
    changed = differences(skeleton, predicted, seen) if backend.name in AMD_PROVIDERS else ()
    same_whole = (predicted.outcome, predicted.partitions) == (seen.outcome, seen.partitions)
    live = Live(
        agrees=same_whole and not changed,
        predicted_outcome=predicted.outcome,
        predicted_partitions=predicted.partitions,
        differences=changed,
        runtime=backend.to_json() | {"convert": __version__},
        options=answer.facts.get("options", {}),
    )
    result = judged(seen, file, target, backend.settings)
    return dataclasses.replace(result, basis="observed", live=live)


def _target_of(backend: Backend, stated: str) -> Target:
    """Without a provider that the build has, but that this session leaves out."""
    target = get_target((backend.target or _NEAREST_TARGET[backend.name]) if stated == "auto" else stated)
    if len(target.providers) == 2 and len(backend.providers) == 1:
        if backend.name == "migraphx":
            return dataclasses.replace(target, rocm_kernels=None)
        return dataclasses.replace(target, migraphx=None)
    return target


def _zeros(skeleton: Skeleton) -> Arrays:
    return {
        port.name: np.zeros([size if isinstance(size, int) else 1 for size in port.shape or ()], port.dtype)
        for port in inputs_of(skeleton.model)
        if port.dtype in np.sctypeDict
    }
