"""A model's outputs on the CPU, with FP16 emulated wherever the model has it."""

import hashlib
from collections.abc import Sequence

from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes
from convert.parity.traits import RANDOM_OPERATORS
from convert.runtime.cpu import run_on_cpu
from convert.runtime.emulation import emulated
from convert.runtime.exact_kernels import has_inexact_kernels, with_exact_kernels
from convert.runtime.type_inference import typed, uses_fp16
from convert.sources.source import Sample
from convert.system.arrays import Arrays
from convert.system.hashing import digest_of


def evaluate(model: StoredModel, samples: Sequence[Sample], *, exact: bool = True) -> list[Arrays]:
    return list(run_on_cpu(runnable(model, exact=exact), (sample.feed for sample in samples)))


def computation_of(model: StoredModel, samples: Sequence[Sample]) -> str:
    """Within one conversion, equal only for the same samples and for graphs that compute alike."""
    proto = model.copy().proto
    proto.graph.initializer.sort(key=lambda tensor: tensor.name)
    weights = {tensor.name for tensor in proto.graph.initializer}
    stated = [value for value in proto.graph.value_info if value.name not in weights]
    del proto.graph.value_info[:]
    proto.graph.value_info.extend(stated)
    graph = hashlib.sha256(proto.SerializeToString(deterministic=True)).hexdigest()
    return digest_of(graph, [id(sample.feed) for sample in samples])


def runnable(model: StoredModel, *, exact: bool = True) -> StoredModel:
    """The copy that is measured."""
    model = with_exact_kernels(typed(model)) if exact and has_inexact_kernels(model.proto) else model
    model = emulated(typed(model)) if uses_fp16(model.proto) else model.copy()
    # With the same seeds, two models that draw in the same order can be compared at all.
    drawing = [node for node in all_nodes(model.proto.graph) if node.op_type in RANDOM_OPERATORS]
    for seed, node in enumerate(drawing, 1):
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.add(name="seed", f=seed, type="FLOAT")
    return model
