"""TensorFlow's own formats: SavedModel, frozen GraphDef and TFLite."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from convert.data.input_shapes import static_inputs
from convert.errors import BadInputError, brief, did_you_mean
from convert.graph.input_spec import Port
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.sources.model_files import has_own_weights, untrusted
from convert.sources.named_outputs import choose
from convert.sources.tensorflow.conversion import lite_to_onnx
from convert.sources.tensorflow.model import LoadedModel, from_function, port_of
from convert.system.arrays import Arrays
from convert.system.hashing import sha256_of

_DEFAULT_SIGNATURE = "serving_default"
_RUNS_CODE = {"EagerPyFunc", "PyFunc", "PyFuncStateless", "WriteFile"}
_NO_RESULT = {"Assert", "Const", "NoOp", "Placeholder", "PlaceholderWithDefault"}


def from_saved_model(recipe: Recipe) -> LoadedModel:
    folder = _path(recipe)
    graphs = _parsed(SavedModel, folder / "saved_model.pb").meta_graphs
    _refuse_code(folder, (each.graph_def for each in graphs), recipe)
    try:
        loaded = tf.saved_model.load(str(folder), tags=["serve"] if len(graphs) > 1 else None)
    except (tf.errors.OpError, OSError, LookupError, RuntimeError, ValueError) as error:
        raise _unreadable(folder, error) from error
    known = list(loaded.signatures)
    name = recipe.signature or (known[0] if len(known) == 1 else _DEFAULT_SIGNATURE)
    if name not in known:
        raise BadInputError(
            f"{folder} has no signature {name!r}.",
            f"Choose one with --signature: {', '.join(known)}."
            if known
            else "Save it again with a signature.",
        )
    signature = loaded.signatures[name]
    ports = [port_of(key, spec) for key, spec in sorted(signature.structured_input_signature[1].items())]
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    digest = hashlib.sha256("".join(map(sha256_of, files)).encode()).hexdigest()

    def call(tensors: dict[str, Any]) -> Any:
        return dict(sorted(loaded.signatures[name](**tensors).items()))

    return from_function(call, static_inputs(ports, recipe), recipe, Weights(folder.resolve().name, digest))


def from_frozen_graph(recipe: Recipe) -> LoadedModel:
    path = _path(recipe)
    graph_def = _parsed(tf.compat.v1.GraphDef, path)
    _refuse_code(path, [graph_def], recipe)
    if any(node.op in ("VariableV2", "VarHandleOp") for node in graph_def.node):
        raise BadInputError(
            f"{path} is not frozen: it has variables, but not their values.", "Give its SavedModel."
        )
    try:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
    except (tf.errors.OpError, ValueError) as error:
        raise _unreadable(path, error) from error
    operations = graph.get_operations()
    ends = [op.name for op in operations if op.outputs and op.type not in _NO_RESULT and not _is_read(op)]
    outputs = {name: _tensor(graph, name, path) for name in recipe.outputs or ends}
    if not outputs:
        raise BadInputError(f"{path} holds no graph with an output.", "Check that it is a frozen GraphDef.")
    placeholders = [op.name for op in operations if op.type == "Placeholder"]
    stated = [spec.name for spec in recipe.inputs if spec.name != "input" or "input" in placeholders]
    fed = {name: _tensor(graph, name, path) for name in stated}
    fed |= {tensor.op.name: tensor for tensor in _placeholders_behind(outputs.values(), fed.values())}

    def call(tensors: dict[str, Any]) -> Any:
        results = tf.import_graph_def(
            graph_def,
            input_map={fed[name].name: tensor for name, tensor in tensors.items()},
            return_elements=[tensor.name for tensor in outputs.values()],
        )
        return dict(zip(outputs, results, strict=True))

    inputs = static_inputs([port_of(name, tensor) for name, tensor in fed.items()], recipe)
    return from_function(call, inputs, replace(recipe, outputs=()), Weights(path.name, sha256_of(path)))


def from_lite(recipe: Recipe) -> LoadedModel:
    path = _path(recipe)
    try:
        # Delegates trade exactness for speed, and this is the reference.
        resolver = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = tf.lite.Interpreter(str(path), experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
    except (RuntimeError, ValueError) as error:
        raise _unreadable(path, error) from error
    sides: tuple[dict[str, Any], ...]
    if len(interpreter.get_signature_list()) == 1:  # it has the names that the author chose
        runner = interpreter.get_signature_runner()
        sides = runner.get_input_details(), runner.get_output_details()
        del runner  # the interpreter refuses to resize while one is alive
    else:
        sides = tuple(
            {each["name"]: each for each in side}
            for side in (interpreter.get_input_details(), interpreter.get_output_details())
        )
    fed, returned = sides[0], choose(sides[1], recipe.outputs)
    ports = [
        Port(
            name,
            each["dtype"].__name__,
            tuple(None if size < 0 else int(size) for size in each["shape_signature"]),
        )
        for name, each in fed.items()
    ]
    inputs = static_inputs(ports, recipe)

    def run(feed: Arrays) -> Arrays:
        try:
            for name, array in feed.items():
                interpreter.resize_tensor_input(fed[name]["index"], array.shape)
            interpreter.allocate_tensors()
            for name, array in feed.items():
                interpreter.set_tensor(fed[name]["index"], array)
            interpreter.invoke()
        except RuntimeError as error:
            raise BadInputError(
                f"TFLite cannot run {path}: {brief(error, 200)}", "Correct --input or --samples."
            ) from error
        return {name: interpreter.get_tensor(each["index"]) for name, each in returned.items()}

    def export(opset: int, nchw: Sequence[str]) -> onnx.ModelProto:
        names = ({each["name"]: name for name, each in side.items()} for side in (fed, returned))
        return lite_to_onnx(path, next(names), next(names), opset, nchw)

    return LoadedModel(inputs, export, run, lambda _: Weights(path.name, sha256_of(path)))


def _path(recipe: Recipe) -> Path:
    if recipe.weights:
        raise has_own_weights(recipe.source_spec.path)
    return recipe.source_spec.path


def _is_read(operation: Any) -> bool:
    return any(tensor.consumers() for tensor in operation.outputs)


def _placeholders_behind(outputs: Iterable[Any], fed: Iterable[Any]) -> list[Any]:
    pending = list(outputs)
    seen, found = {tensor.name for tensor in fed}, []
    while pending:
        if (tensor := pending.pop()).name not in seen:
            seen.add(tensor.name)
            pending += tensor.op.inputs
            found += [tensor] if tensor.op.type == "Placeholder" else []
    return sorted(found, key=lambda tensor: tensor.name)


def _tensor(graph: Any, name: str, path: Path) -> Any:
    try:
        return graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
    except (KeyError, ValueError) as error:
        known = [op.name for op in graph.get_operations()]
        fix = did_you_mean(name, known) or "Give a node's name, or NAME:N for its output N."
        raise BadInputError(f"{path} has no tensor {name!r}.", fix) from error


def _parsed(message: Callable[[], Any], path: Path) -> Any:
    parsed = message()
    try:
        parsed.ParseFromString(path.read_bytes())
    except DecodeError as error:
        raise _unreadable(path, error) from error
    return parsed


def _refuse_code(path: Path, graph_defs: Iterable[Any], recipe: Recipe) -> None:
    for graph_def in () if recipe.trust_code else graph_defs:
        nodes = (*graph_def.node, *(node for each in graph_def.library.function for node in each.node_def))
        if found := _RUNS_CODE.intersection(node.op for node in nodes):
            raise untrusted(path, f"it has the operator {min(found)}", "save it again without that")


def _unreadable(path: Path, error: Exception) -> BadInputError:
    return BadInputError(f"TensorFlow cannot load {path}: {brief(error, 200)}", "Copy or save it again.")
