"""A loaded model, whatever its format: something that can be exported and run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from convert.errors import BadInputError, brief
from convert.graph.input_spec import InputSpec, Port
from convert.recipe.tables import Preprocessing
from convert.results.manifest import Weights
from convert.sources.named_outputs import named_outputs
from convert.sources.tensorflow.conversion import function_to_onnx
from convert.system.arrays import Arrays


@dataclass
class LoadedModel:
    inputs: list[InputSpec]
    # Takes the opset, and the inputs to make NCHW.
    export: Callable[[int, Sequence[str]], onnx.ModelProto]
    run: Callable[[Arrays], Arrays]
    # Is given the samples, on which random weights are calibrated.
    prepare: Callable[[Sequence[Arrays]], Weights]
    preprocessing: Preprocessing | None = None
    task: str | None = None
    index_limits: Mapping[str, int] = field(default_factory=dict)
    owner: object = None  # a traced function holds its variables only weakly


def from_function(
    function: Callable[[dict[str, Any]], Any],
    inputs: list[InputSpec],
    chosen: Sequence[str],
    weights: Weights,
) -> LoadedModel:
    """`function` takes the inputs by name, and returns tensors in any structure."""

    def flat(*tensors: Any) -> dict[str, Any]:
        result = function({spec.name: tensor for spec, tensor in zip(inputs, tensors, strict=True)})
        outputs = named_outputs(result, tf.is_tensor, chosen, "output")
        names[:] = outputs  # TensorFlow sorts a dict's keys
        return outputs

    names: list[str] = []
    specs = [tf.TensorSpec(spec.shape, spec.dtype, f"input_{index}") for index, spec in enumerate(inputs)]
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

    tables = [shape[0] for shape in _gathered_shapes(concrete)]
    limits = {spec.name: min(tables) for spec in inputs if tables}
    return LoadedModel(inputs, export, run, lambda _: weights, index_limits=limits, owner=function)


def port_of(name: str, tensor: Any) -> Port:
    shape = tf.TensorShape(tensor.shape)
    return Port(name, tf.as_dtype(tensor.dtype).name, None if shape.rank is None else tuple(shape.as_list()))


def _gathered_shapes(concrete: Any) -> list[list[int]]:
    """Of the embedding tables, so that made-up token ids stay within them."""
    return [
        variable.shape.as_list()
        for variable in concrete.variables
        if "embedding" in variable.name and variable.shape.rank == 2
    ]


def _not_accepted(inputs: Sequence[InputSpec], error: Exception) -> BadInputError:
    # AutoGraph puts pages of call stack before the message.
    lines = [line for line in str(getattr(error, "message", error)).splitlines() if line.strip()]
    start = max((at for at, line in enumerate(lines) if "Error: " in line), default=0)
    message = brief(Exception(" ".join(lines[start:])), 250)
    return BadInputError(
        f"The model does not accept {', '.join(map(str, inputs))}: {message}",
        "Correct --input or --samples.",
    )
