"""A recipe, with the one declaration of each option. docs/recipes.md describes them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert.graph.input_spec import BATCH, InputSpec
from convert.precision import INT8, PRECISIONS, USUAL_FP16_SHARE
from convert.recipe import values
from convert.recipe.buckets import parse_buckets
from convert.recipe.option import Group, Option, Scope
from convert.recipe.source_spec import PYTORCH, TENSORFLOW, SourceSpec, parse_source
from convert.recipe.tables import (
    Preprocessing,
    Tolerances,
    parse_changed_steps,
    parse_preprocessing,
    parse_tolerances,
)

RECIPE_FORMAT = 1
DEFAULT_OPSET = 17
REFERENCE_PROVIDER = "migraphx-ref"
PROVIDERS = ("auto", "cpu", "migraphx", "rocm", "cuda", REFERENCE_PROVIDER)
# Each is a module in convert.tasks.
TASKS = (
    *("classification", "segmentation", "detection", "features", "embedding"),
    *("reranking", "token-classification", "question-answering", "transcription", "generation"),
)
USUAL_MAX_DROP = 0.01
OPEN_BATCH_ROWS = 2  # in the samples of a model whose batch stays open

_CONVERT = ("export", "optimize")
_COMPARE = (*_CONVERT, "validate")
_FEED = (*_COMPARE, "run", "bench")
_ANSWER = ("run", "evaluate")
_source, _input = Group(Scope.MODEL, ("export",)), Group(Scope.MODEL, (*_FEED, "evaluate"))
_tensorflow, _pytorch = Group(Scope.MODEL, ("export",), TENSORFLOW), Group(Scope.EXPORT, ("export",), PYTORCH)
_export, _reference = Group(Scope.EXPORT, ()), Group(Scope.EXPORT, _COMPARE)
_graph, _gate = Group(Scope.BUNDLE, _CONVERT), Group(Scope.BUNDLE, _COMPARE)
_accuracy = Group(Scope.BUNDLE, (*_CONVERT, "evaluate"))
_sizes = Group(Scope.MODEL, _CONVERT)
_machine, _output = Group(Scope.MACHINE, (*_FEED, "audit", "evaluate")), Group(Scope.OUTPUT, ())


@dataclass(frozen=True)
class Recipe:
    """Commands that convert nothing use it too, with no name and no source."""

    name: str = _graph("", values.name)
    source: str = _export("", values.text)
    output: Path | None = _output(
        None, values.path, "--output -o DIR: The bundle's folder.", also=(*_CONVERT, "run")
    )
    json: bool = _output(False, values.flag)

    weights: str | None = _source(
        None,
        values.weights,
        "--weights W: DEFAULT or another published name, hf:ORG/NAME, a file, or random.",
    )
    weights_sha256: str | None = _source(None, values.text)
    arguments: Mapping[str, Any] = _source({}, values.plain_table)
    random_config: Mapping[str, Any] = _source({}, values.plain_table)
    outputs: tuple[str, ...] = _source((), values.texts, "--output-name NAME: Export only this output.")
    signature: str | None = _tensorflow(None, values.text, "--signature NAME: A SavedModel's signature.")
    nchw: bool = _tensorflow(False, values.flag, "--nchw: Make a TensorFlow model's images channels-first.")
    trust_code: bool = _export(
        False, values.flag, "--trust-code: Load a source that runs code.", also=("export", "bench")
    )
    exporter: str = _pytorch(
        "auto", values.choice("auto", "torchscript", "dynamo"), "--exporter E: torchscript, dynamo, or auto."
    )
    reference_device: str = _pytorch(
        "cpu", values.reference_device, "--reference-device D: Where PyTorch runs: cpu, cuda or cuda:N."
    )

    inputs: tuple[InputSpec, ...] = _input(
        (), values.input_specs, "--input NAME:1x3x224x224[:DTYPE]: An input's static shape.", also=("audit",)
    )
    batch: int | None = _input(None, values.count, "--batch N: The batch size.  [default: 1]")
    buckets: Mapping[str, tuple[int, ...]] = _sizes(
        {}, parse_buckets, "--buckets AXIS=N,N: A graph for each size of batch, length, height or width."
    )
    dynamic_batch: bool = _sizes(False, values.flag, "--dynamic-batch: Leave the batch axis open.")
    max_length: int | None = _source(
        None, values.count, "--max-length N: For generation: the tokens that the cache holds."
    )
    max_new_tokens: int | None = _output(
        None, values.count, "--max-new-tokens N: Where generation stops.", also=_ANSWER
    )
    set: Mapping[str, Any] = _input({}, values.constants, "--set NAME=VALUE: Turn an input into a constant.")
    preprocessing: Preprocessing | None = _input(None, parse_preprocessing)
    preprocess: Mapping[str, Any] = Group(Scope.MODEL, (*_COMPARE, "run", "evaluate"))(
        {}, parse_changed_steps, "--preprocess KEY=VALUE: Change a step for pictures, such as mean=0.5."
    )
    samples: Path | None = _reference(
        None, values.path, "--samples PATH: Your own pictures, texts, sounds or arrays.", also=("bench",)
    )
    task: str | None = _reference(
        None, values.choice(*TASKS), f"--task TASK: What the outputs are: {', '.join(TASKS)}.", also=_ANSWER
    )
    labels: Path | None = _graph(
        None, values.path, "--labels FILE: The names of the classes: one a line, or JSON.", also=_ANSWER
    )

    target: str = _graph(
        "auto", values.lowercase, "--target T: The AMD runtime; see `convert list`.", also=("audit",)
    )
    opset: int | None = _export(
        None, values.count, "--opset N: By default 17, or an ONNX file's own.", also=_CONVERT
    )
    simplify: bool = _graph(True, values.flag, "--simplify: Simplify the graph with onnxsim.")
    simplify_timeout: float = _graph(300.0, values.positive)
    rewrite: bool = _graph(True, values.flag, "--rewrite: Replace the nodes that the target does not take.")
    cost_rewrites: bool = _graph(
        True, values.flag, "--cost-rewrites: Also replace those that waste work there."
    )
    precision: str = _graph("fp32", values.choice(*PRECISIONS), f"--precision P: {', '.join(PRECISIONS)}.")
    fp16_mode: str = _graph(
        "safe", values.choice("safe", "plain"), "--fp16-mode MODE: safe, or plain to convert every node."
    )
    fp16_io: bool = _graph(False, values.flag, "--fp16-io: Make float inputs and outputs FP16 too.")
    keep_fp32: tuple[str, ...] = _graph(
        (), values.texts, "--keep-fp32 NODE|OP: Keep these nodes in FP32; * matches anything."
    )
    min_fp16_share: float = _graph(
        USUAL_FP16_SHARE,
        values.fraction,
        "--min-fp16-share X: The share of weight bytes that the search leaves in FP16.",
    )

    data: Path | None = _accuracy(None, values.path, "--data PATH: Labelled data, to measure accuracy on.")
    max_drop: float | None = _accuracy(
        None, values.fraction, "--max-drop X: The most that the metric may fall.  [default: 0.01, one point]"
    )
    tolerances: Tolerances = _reference(Tolerances(), parse_tolerances)
    allow_cpu: tuple[str, ...] = _gate(
        (), values.texts, "--allow-cpu OP: Let this operator stay on the CPU.", also=("audit",)
    )
    allow_warnings: tuple[str, ...] = _graph(
        (), values.list_of(values.lowercase), "--allow-warning CODE: Accept this warning.", also=("audit",)
    )
    placement_gate: bool = _gate(True, values.flag, "--placement-gate: Fail when the placement check does.")

    provider: str = _machine("auto", values.provider(*PROVIDERS), f"--provider P: {', '.join(PROVIDERS)}.")
    runtime: str | None = _machine(
        None, values.text, "--runtime PYTHON: Run the provider in this interpreter.", also=("doctor",)
    )
    device: int = _machine(0, values.index, "--device N: The GPU to use.", also=("doctor",))
    require_gpu: bool = _machine(False, values.flag, "--require-gpu: Fail, rather than run on the CPU alone.")
    provider_options: Mapping[str, Any] = _machine(
        {}, values.provider_options, "--provider-option KEY=VALUE: Such as exhaustive_tune=1."
    )
    provider_timeout: float = _machine(
        1800.0, values.positive, "--provider-timeout SECONDS: Stop a slower provider.", also=("doctor",)
    )
    compile_cache: Path | None = Group(Scope.MACHINE, ("validate", "run"))(
        None, values.path, "--compile-cache DIR: Keep the compiled programs here, for a server to load."
    )
    cache: bool = _machine(True, values.flag, "--cache: Reuse earlier stages and compiled programs.")

    @property
    def source_spec(self) -> SourceSpec:
        return parse_source(self.source)

    @property
    def allowed_drop(self) -> float:
        return USUAL_MAX_DROP if self.max_drop is None else self.max_drop

    @property
    def is_calibrated(self) -> bool:
        return self.precision == INT8.name

    @property
    def export_opset(self) -> int:
        """One that only the precision needs is reached later, since not every exporter writes it."""
        is_forced = PRECISIONS[self.precision].least_opset > DEFAULT_OPSET
        return DEFAULT_OPSET if is_forced else self.opset or DEFAULT_OPSET

    @property
    def varying(self) -> dict[str, tuple[int, ...]]:
        """The sizes at which each axis is exported."""
        return ({BATCH: (OPEN_BATCH_ROWS,)} if self.dynamic_batch else {}) | dict(self.buckets)

    def picture_steps(self, own: Preprocessing) -> Preprocessing:
        """`own` are the source's. The recipe's table replaces them, and --preprocess changes either."""
        steps = self.preprocessing or own
        return steps.changed(self.preprocess) if self.preprocess else steps

    def to_json(self) -> dict[str, Any]:
        return {"format": RECIPE_FORMAT} | {key: _plain(value) for key, value in vars(self).items()}

    def within(self, *scopes: Scope) -> dict[str, Any]:
        """The part of the JSON that has these scopes."""
        return {key: _plain(getattr(self, key)) for key in keys_within(*scopes)}


FIELDS: dict[str, Option] = {each.name: each.metadata["option"] for each in dataclasses.fields(Recipe)}
_FP16 = "--fp16: Convert to FP16, and keep in FP32 what needs it."
_TOLERANCE = "--tolerance X: The limit on max|difference| / max|reference|.  [default: by the precision]"
_AGREEMENT = "--agreement X: The share of labels, pixels or detections that must be the same, such as 0.99."
# Those that are added are short forms of `precision` and of `tolerances`.
OPTIONS = FIELDS | {
    "fp16": Option(False, values.flag, Scope.BUNDLE, _CONVERT, _FP16),
    "tolerance": Option(None, values.positive, Scope.EXPORT, _COMPARE, _TOLERANCE),
    "agreement": Option(None, values.share, Scope.EXPORT, _COMPARE, _AGREEMENT),
}


def keys_within(*scopes: Scope) -> list[str]:
    return [key for key, option in FIELDS.items() if option.scope in scopes]


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(member) for member in value]
    if isinstance(value, Tolerances):
        return value.to_json()
    if isinstance(value, Preprocessing):
        return _plain(value.to_json())
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return str(value) if isinstance(value, Path | InputSpec) else value
