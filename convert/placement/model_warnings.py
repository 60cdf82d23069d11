"""Warnings: those that the rules raised on nodes, and those about the model as a whole."""

import shlex
from collections.abc import Iterator, Sequence

import onnx

from convert.graph.element_types import shape_of
from convert.graph.flow import Value
from convert.graph.input_spec import InputSpec, format_shape
from convert.graph.skeleton import Skeleton
from convert.placement.explain import label
from convert.placement.session import Session
from convert.results.placement import AuditWarning
from convert.targets.reasons import ADVISORY, Finding, Hazard
from convert.targets.registry import FINDS_EXTERNAL_DATA

_MOST_NAMED = 4


def node_warnings(session: Session, protos: Sequence[onnx.NodeProto]) -> Iterator[AuditWarning]:
    found = dict.fromkeys((origin, each.finding) for each in session.hazards for origin in each.origins)
    for origin, finding in sorted(found, key=lambda pair: pair[0]):
        yield _warning(finding, label(protos[origin]), protos[origin].op_type)


def shape_warnings(
    session: Session, skeleton: Skeleton, inputs: Sequence[InputSpec]
) -> Iterator[AuditWarning]:
    if recompiles := _recompiles(session):
        yield _warning(recompiles)
    in_file = {value.name: shape_of(value.type) for value in skeleton.model.graph.input}
    if pinned := [spec for spec in inputs if in_file[spec.name] != spec.shape]:
        flags = " ".join(f"--input {shlex.quote(str(spec))}" for spec in pinned)
        detail = "The result is for these shapes; the file leaves them open, and may be placed differently"
        yield _warning(
            Finding(Hazard.SHAPES_ASSUMED, detail, f"Deploy the output of: convert optimize {flags}")
        )


def data_warnings(skeleton: Skeleton) -> Iterator[AuditWarning]:
    if skeleton.missing_data:
        detail = (
            f"The model cannot load while its data is absent or too short: {_some(skeleton.missing_data)}"
        )
        yield _warning(
            Finding(Hazard.EXTERNAL_DATA_MISSING, detail, "Put it beside the model before deploying.")
        )


def external_data_warnings(session: Session) -> Iterator[AuditWarning]:
    is_old = (session.target.migraphx or FINDS_EXTERNAL_DATA) < FINDS_EXTERNAL_DATA
    if is_old and any(value.external for node in session.partitions for value in node.reads()):
        detail = "Up to ROCm 6.3, MIGraphX looks for external weights in the working directory"
        fix = "Embed the weights with convert optimize or, above 2 GB, serve from the model's folder."
        yield _warning(Finding(Hazard.EXTERNAL_DATA_NOT_FOUND, detail, fix))


def _recompiles(session: Session) -> Finding | None:
    open_inputs = [value for value in session.graph.inputs if value.dims is None and not value.container]
    if open_inputs and session.partitions:
        listed = _some([f"{value.name} is {_shape_text(value)}" for value in open_inputs])
        detail = f"MIGraphX compiles the model again for each new input shape: {listed}"
        flags = " ".join(
            f"--input {shlex.quote(value.name + ':SHAPE')}" for value in open_inputs[:_MOST_NAMED]
        )
        return Finding(Hazard.DYNAMIC_DIMENSIONS, detail, f"Pin the shapes with: convert optimize {flags}")
    if any(value.dims is None and _crosses_into_migraphx(session, value) for value in _cpu_outputs(session)):
        detail = "A partition reads a tensor of open shape, and MIGraphX compiles it again for each new one"
        return Finding(Hazard.DYNAMIC_DIMENSIONS, detail, "Keep data-dependent shapes out of the model.")
    return None


def _cpu_outputs(session: Session) -> Iterator[Value]:
    for node, provider in session.providers.items():
        if provider != "migraphx":
            yield from filter(None, node.outputs)


def _crosses_into_migraphx(session: Session, value: Value) -> bool:
    return any(use in session.partitions for use in value.uses)


def _shape_text(value: Value) -> str:
    return (
        "of any shape" if value.shape is None else " × ".join(format_shape((size,)) for size in value.shape)
    )


def _some(items: Sequence[str]) -> str:
    more = f", and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + more


def _warning(finding: Finding, node: str = "", op: str = "") -> AuditWarning:
    detail = f"{op}: {finding.detail}" if op else finding.detail
    return AuditWarning(finding.code.value, node, detail, finding.fix, finding.code not in ADVISORY, op)
