"""Predict what a target's runtime does with a model, by going through the same steps."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from convert.graph.flow import Node
from convert.graph.input_spec import InputSpec
from convert.graph.limits import LimitError
from convert.graph.skeleton import Skeleton, past_limit
from convert.graph.walk import all_nodes
from convert.placement.cost import copied_bytes, operations, shape_arithmetic
from convert.placement.explain import Verdict, by_origin, group_causes, node_placement, verdict_on
from convert.placement.load.model import load
from convert.placement.model_warnings import (
    data_warnings,
    external_data_warnings,
    node_warnings,
    shape_warnings,
)
from convert.placement.optimise.basic import optimise
from convert.placement.place.rounds import inline_ahead_of_time, place
from convert.placement.rewrite_advice import add_rewrite_advice
from convert.placement.session import Session, UnloadableError
from convert.results.placement import Cause, Outcome, Prediction
from convert.system.collector import collector_paused
from convert.targets.reasons import Finding
from convert.targets.registry import Target


@collector_paused()
def predict(
    skeleton: Skeleton,
    path: Path,
    target: Target,
    inputs: Sequence[InputSpec] = (),
    *,
    rewritten: bool = False,
) -> Prediction:
    """For a model that is `rewritten` already, the fixes do not offer that again."""
    try:
        session = simulate(skeleton.model, path, target, inputs)
    except UnloadableError as error:
        return refused(skeleton, error.finding)
    except LimitError as error:
        raise past_limit(path, error) from None
    if not rewritten:
        add_rewrite_advice(session)
    # A node can be fatal and gone: the runtime checks the file before it removes anything.
    return describe(
        session, skeleton, inputs, list(dict.fromkeys([*session.graph.all_nodes(), *session.fatal]))
    )


def describe(
    session: Session, skeleton: Skeleton, inputs: Sequence[InputSpec], nodes: Sequence[Node]
) -> Prediction:
    """`nodes` are those of the session that have a place, or that stop the model."""
    protos = list(all_nodes(skeleton.model.graph))
    harmless = shape_arithmetic(session.graph)
    verdicts = {node: verdict_on(session, node, node not in harmless) for node in nodes}
    outcome = _outcome(verdicts)
    in_file = by_origin(session, verdicts, protos)
    causes, dragged = group_causes(session, protos, in_file)
    return Prediction(
        outcome=outcome,
        partitions=len(set(session.partitions.values())),
        gpu_compute_share=0.0 if outcome == "fails" else _gpu_share(verdicts),
        copied_bytes=copied_bytes(session) if outcome == "split" else 0,
        open_sizes=any(node.output.dims is None for node in nodes),
        causes=causes,
        dragged=dragged,
        warnings=(
            *node_warnings(session, protos),
            *shape_warnings(session, skeleton, inputs),
            *data_warnings(skeleton),
            *external_data_warnings(session),
        ),
        nodes=tuple(
            node_placement(proto, in_file[at], session.folded.get(at)) for at, proto in enumerate(protos)
        ),
    )


def simulate(model: onnx.ModelProto, path: Path, target: Target, inputs: Sequence[InputSpec] = ()) -> Session:
    session = load(model, path, target, inputs)
    if model.functions:
        inline_ahead_of_time(session)
    optimise(session)
    place(session)
    return session


def _outcome(verdicts: dict[Node, Verdict]) -> Outcome:
    placements = {verdict.placement for verdict in verdicts.values()}
    if "fails" in placements:
        return "fails"
    if placements <= {"cpu"}:
        return "cpu"
    return "split" if "cpu" in placements else "gpu"


def _gpu_share(verdicts: dict[Node, Verdict]) -> float:
    work = [(operations(node), verdict.placement) for node, verdict in verdicts.items() if verdict.real_work]
    total = sum(amount for amount, _ in work)
    return sum(amount for amount, placement in work if placement != "cpu") / total if total else 0.0


def refused(skeleton: Skeleton, why: Finding) -> Prediction:
    protos = list(all_nodes(skeleton.model.graph))
    verdicts = [Verdict("fails", why)]
    return Prediction(
        outcome="fails",
        partitions=0,
        gpu_compute_share=0.0,
        copied_bytes=0,
        open_sizes=False,
        causes=(Cause(why.code.value, "", len(protos), why.detail, why.fix),),
        dragged=(),
        warnings=tuple(data_warnings(skeleton)),
        nodes=tuple(node_placement(proto, verdicts, None) for proto in protos),
    )
