import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convert.graph.walk import all_graphs, all_nodes
from convert.targets.registry import TARGETS
from tests.placement.graphs import audit, placements
from tests.placement.random_graphs import random_model

RECORDED = json.loads(Path(__file__).with_name("recorded_placements.json").read_text())

models = st.builds(
    random_model, st.integers(0, 10**6), opset=st.sampled_from([14, 17, 19]), half=st.booleans()
)
targets = st.sampled_from(list(TARGETS))


def rename(model, seed):
    """New names for all nodes and values, in an order that has nothing to do with the old ones."""
    generator, names = random.Random(seed), {"": ""}

    def new(name):
        return names.setdefault(name, f"ü/{generator.getrandbits(64)}")

    for graph in all_graphs(model.graph):
        for item in (*graph.input, *graph.output, *graph.initializer, *graph.node):
            item.name = new(item.name)
        for node in graph.node:
            node.input[:], node.output[:] = map(new, list(node.input)), map(new, list(node.output))


def without_names(result):
    nodes = [(node.op, node.placement, node.reason, node.detail, node.real_work) for node in result.nodes]
    causes = [(cause.reason, cause.op, cause.count) for cause in (*result.causes, *result.dragged)]
    figures = result.outcome, result.passed, result.partitions, result.gpu_compute_share, result.copied_bytes
    return nodes, causes, figures, [warning.code for warning in result.warnings]


@settings(max_examples=150)
@given(models, targets)
def test_every_node_gets_exactly_one_placement_and_the_verdict_agrees_with_them(model, target):
    result = audit(model, target)
    assert [(node.name, node.op) for node in result.nodes] == [
        (n.name, n.op_type) for n in all_nodes(model.graph)
    ]
    found = {node.placement for node in result.nodes}
    assert found <= {*TARGETS[target].providers, "cpu", "folded", "fails"}
    assert all(bool(node.reason) == (node.placement in ("cpu", "folded", "fails")) for node in result.nodes)
    assert ("fails" in found) == (result.outcome == "fails")
    assert ("migraphx" in found) <= (result.partitions > 0)
    stranded = any(node.placement in ("cpu", "fails") and node.real_work for node in result.nodes)
    assert result.passed == (not stranded)
    assert (result.gpu_compute_share == 1) == (not stranded)
    assert bool(result.causes) >= stranded
    assert all(cause.detail and cause.fix for cause in (*result.causes, *result.dragged))


@settings(max_examples=100)
@given(models, targets, st.integers())
def test_renaming_nodes_and_values_changes_nothing(model, target, seed):
    before = without_names(audit(model, target))
    rename(model, seed)
    assert without_names(audit(model, target)) == before


@pytest.mark.parametrize("target", RECORDED["targets"])
def test_predictions_equal_what_the_real_providers_did(target):
    for record in RECORDED["targets"][target]:
        result = audit(random_model(**record["graph"]), target)
        assert result.outcome == record["outcome"], record["graph"]
        if result.outcome == "split":
            on_cpu = {name for name, placement in placements(result).items() if placement == "cpu"}
            assert on_cpu >= set(record["cpu"].split()), record["graph"]
            assert {placements(result)[name] for name in record["gpu"].split()} <= {"migraphx", "rocm"}
            assert result.partitions == record["partitions"], record["graph"]
