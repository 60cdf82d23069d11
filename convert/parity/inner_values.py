"""The values that tensors inside a model take on the samples."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from convert.data.samples import Sample
from convert.graph.editable import from_editable, to_editable
from convert.graph.store import StoredModel
from convert.runtime.evaluate import evaluate


def values_on_samples(
    editable: ir.Model, model: StoredModel, values: list[ir.Value], samples: Sequence[Sample]
) -> Iterator[dict[ir.Value, np.ndarray]]:
    """Runs only the nodes behind these values."""
    if not values:
        return
    copy = to_editable(from_editable(editable, model.folder))
    by_name = ir.convenience.create_value_mapping(copy.graph)
    copy.graph.outputs[:] = [by_name[value.name or ""] for value in values]
    RemoveUnusedNodesPass()(copy)
    for outputs in evaluate(from_editable(copy, model.folder), samples):
        yield {value: outputs[value.name or ""] for value in values}
