"""A loaded model, whatever its format: something that can be exported and run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from convert.data.synthetic import lengths_by_name
from convert.errors import BadInputError, brief
from convert.graph.input_spec import InputSpec, Port
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.sources.named_outputs import named_outputs
from convert.sources.picture_steps import Transform
from convert.sources.tensorflow.conversion import function_to_onnx
from convert.system.arrays import Arrays

_KEEPS_INDICES = ("Cast", "ExpandDims", "Identity", "Reshape", "SelectV2", "Squeeze")


@dataclass
class LoadedModel:
    inputs: list[InputSpec]
    # Takes the opset, and the inputs to make NCHW.
    export: Callable[[int, Sequence[str]], onnx.ModelProto]
    run: Callable[[Arrays], Arrays]
    # Is given the samples, on which random weights are calibrated.
    prepare: Callable[[Sequence[Arrays]], Weights]
    transform: Transform | None = None
    task: str | None = None
    integer_ranges: Mapping[str, range] = field(default_factory=dict)
    owner: object = None  # a traced function holds its variables only weakly


def from_function(
    function: Callable[[dict[str, Any]], Any],
    inputs: list[InputSpec],
    recipe: Recipe,
    weights: Weights,
) -> LoadedModel:
    """`function` takes the inputs by name, and returns tensors in any structure."""

    def flat(*tensors: Any) -> dict[str, Any]:
        result = function({spec.name: tensor for spec, tensor in zip(inputs, tensors, strict=True)})
        outputs = named_outputs(result, tf.is_tensor, recipe.outputs, "output")
        names[:] = outputs  # TensorFlow sorts a dict's keys
        return outputs

    names: list[str] = []
    specs = [tf.TensorSpec(open_shape(it, recipe), it.dtype, f"input_{at}") for at, it in enumerate(inputs)]
    try:
        concrete = tf.function(flat).get_concrete_function(*specs)
    except (tf.errors.OpError, AssertionError, IndexError, KeyError, TypeError, ValueError) as error:
        raise _not_accepted(inputs, error) from error

    def run(feed: Arrays) -> Arrays:
        try:
            outputs = concrete(*(tf.constant(feed[spec.name]) for spec in inputs))
        except tf.errors.OpError as error:
            raise _not_accepted(inputs, error) from error
        return {name: np.asarray(outputs[name]) for name in names}

    def export(opset: int, nchw: Sequence[str]) -> onnx.ModelProto:
        return function_to_onnx(concrete, [spec.name for spec in inputs], names, opset, nchw)

    ranges = _table_ranges(concrete, inputs)
    return LoadedModel(inputs, export, run, lambda _: weights, integer_ranges=ranges, owner=function)


def open_shape(spec: InputSpec, recipe: Recipe) -> tuple[int | None, ...]:
    """The model is converted once, with the sizes that vary left open."""
    axes = spec.axes or [None] * len(spec.shape)
    return tuple(
        None if axis in recipe.varying else size for size, axis in zip(spec.shape, axes, strict=True)
    )


def port_of(name: str, tensor: Any) -> Port:
    shape = tf.TensorShape(tensor.shape)
    return Port(name, tf.as_dtype(tensor.dtype).name, None if shape.rank is None else tuple(shape.as_list()))


def _table_ranges(concrete: Any, inputs: Sequence[InputSpec]) -> dict[str, range]:
    """Made-up token ids span the embedding table that they index."""
    ranges = {}
    tables = [
        each.shape[0] for each in concrete.variables if "embedding" in each.name and each.shape.rank == 2
    ]
    for spec, tensor in zip(inputs, concrete.inputs, strict=False):
        sizes, pending = [], [tensor]
        for each in pending:
            for reader in each.consumers():
                if (
                    reader.type == "GatherV2"
                    and reader.inputs[1] is each
                    and reader.inputs[0].shape.rank == 2
                ):
                    sizes.append(reader.inputs[0].shape[0])
                elif reader.type in _KEEPS_INDICES:
                    pending += reader.outputs
        if known := list(filter(None, sizes)) or tables:  # a loaded SavedModel hides its lookups in a call
            ranges[spec.name] = range(min(known))
    return {name: each for name, each in ranges.items() if name not in lengths_by_name(inputs)}


def _not_accepted(inputs: Sequence[InputSpec], error: Exception) -> BadInputError:
    # AutoGraph puts pages of call stack before the message.
    lines = [line for line in str(getattr(error, "message", error)).splitlines() if line.strip()]
    start = max((at for at, line in enumerate(lines) if "Error: " in line), default=0)
    message = brief(Exception(" ".join(lines[start:])), 250)
    return BadInputError(
        f"The model does not accept {', '.join(map(str, inputs))}: {message}",
        "Correct --input or --samples.",
    )
