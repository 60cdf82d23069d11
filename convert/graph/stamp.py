"""A hash of a model's content, at the end of the name of each inner tensor and weight.

The MIGraphX provider finds a compiled program by the tensors' names and shapes alone. It is every name that
gets the hash, since ONNX Runtime fuses some away, and each partition is looked up by its own.
"""

import hashlib
from collections.abc import Callable

import onnx

from convert.graph.input_spec import STAMP_KEY
from convert.graph.store import StoredModel, external_bytes, is_external
from convert.graph.walk import all_graphs, all_tensors

_DIGITS = 12


def stamp_of(model: onnx.ModelProto) -> str | None:
    return next((entry.value for entry in model.metadata_props if entry.key == STAMP_KEY), None)


def stamped(model: StoredModel) -> StoredModel:
    marked, stamp = (plain := unstamped(model)).copy(), _content_hash(plain)
    _rename(marked.proto.graph, lambda name: f"{name}.{stamp}")
    marked.proto.metadata_props.add(key=STAMP_KEY, value=stamp)
    return marked


def unstamped(model: StoredModel) -> StoredModel:
    """With the names that results are recorded under, and that another version of the model shares."""
    if not (stamp := stamp_of(model.proto)):
        return model
    plain = model.copy()
    _rename(plain.proto.graph, lambda name: name.removesuffix(f".{stamp}"))
    entries = plain.proto.metadata_props
    del entries[[entry.key for entry in entries].index(STAMP_KEY)]
    return plain


def _content_hash(model: StoredModel) -> str:
    """Where the weights lie plays no part."""
    digest, proto = hashlib.sha256(), model.copy().proto
    for tensor in filter(is_external, all_tensors(proto)):
        digest.update(external_bytes(tensor, model.folder).data)
        tensor.ClearField("external_data")
    digest.update(proto.SerializeToString(deterministic=True))
    return digest.hexdigest()[:_DIGITS]


def _rename(main: onnx.GraphProto, renamed: Callable[[str], str]) -> None:
    ports = {"", *(value.name for value in (*main.input, *main.output))}

    def new(name: str) -> str:
        return name if name in ports else renamed(name)

    for graph in all_graphs(main):
        sparse = (each.values for each in graph.sparse_initializer)
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = new(value.name)
        for tensor in (*graph.initializer, *sparse):
            tensor.name = new(tensor.name)
        for node in graph.node:
            node.input[:], node.output[:] = map(new, list(node.input)), map(new, list(node.output))
