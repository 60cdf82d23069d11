"""Options that several commands share. Each is named after the recipe key that checks its value."""

from collections.abc import Callable
from typing import Any

import click

from convert.cli.output import json_option, verbose_option

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def switch(name: str, help: str) -> Decorator:
    """Three states, so that a flag that is not given leaves the recipe's value alone."""
    return click.option(f"--{name}/--no-{name}", name.replace("-", "_"), default=None, help=help)


runtime_option = click.option(
    "--runtime", metavar="PYTHON", help="Run the provider in this interpreter. It needs only ONNX Runtime."
)
device_option = click.option("--device", type=int, metavar="N", help="The GPU to use.  [default: 0]")
timeout_option = click.option(
    "--provider-timeout",
    type=float,
    metavar="SECONDS",
    help="Stop a provider that compiles or runs for longer.  [default: 1800]",
)
device_options = _together(
    runtime_option,
    device_option,
    switch("require-gpu", "Fail, rather than run on the CPU alone."),
    click.option(
        "--provider-option",
        "provider_options",
        multiple=True,
        metavar="KEY=VALUE",
        help="An option of the GPU provider, such as exhaustive_tune=1. Repeatable.",
    ),
    timeout_option,
)
provider_options = _together(
    click.option(
        "--provider",
        metavar="P",
        help="auto, migraphx, rocm, cuda, cpu, or migraphx-ref for MIGraphX without a GPU.  [default: auto]",
    ),
    device_options,
    switch("cache", "Reuse earlier stages and compiled programs.  [default: on]"),
)

input_option = click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME:1x3x224x224[:DTYPE]",
    help="An input's static shape. Repeatable.",
)
batch_option = click.option("--batch", type=int, metavar="N", help="The batch size.  [default: 1]")
shape_options = _together(input_option, batch_option)
task_option = click.option(
    "--task",
    metavar="TASK",
    help="What the outputs are: classification, segmentation, detection or features.",
)
labels_option = click.option(
    "--labels", metavar="FILE", help="The names of the classes: one a line, or JSON."
)

report_options = _together(
    click.option("--junit", metavar="FILE", help="Also write the result as JUnit XML."),
    click.option("--markdown", metavar="FILE", help="Also write the result as Markdown."),
)
_checking_options = _together(
    click.option(
        "--set", multiple=True, metavar="NAME=VALUE", help="Turn an input into a constant. Repeatable."
    ),
    click.option(
        "--samples", metavar="PATH", help="Images, .npy or .npz files to use in place of the built-in inputs."
    ),
    task_option,
    click.option(
        "--tolerance",
        type=float,
        metavar="X",
        help="The limit on max|difference| / max|reference|.  [default: 1e-4, FP16 2e-2]",
    ),
    provider_options,
    report_options,
    json_option,
    verbose_option,
)
comparison_options = _together(shape_options, _checking_options)

placement_options = _together(
    click.option(
        "--allow-cpu", multiple=True, metavar="OP", help="Let this operator stay on the CPU. Repeatable."
    ),
    switch("placement-gate", "Fail when the placement check does.  [default: on]"),
)
source_options = _together(
    click.option(
        "--weights",
        metavar="W",
        help="A torchvision name (DEFAULT), hf:ORG/NAME, a checkpoint file, or random.",
    ),
    click.option(
        "--exporter", metavar="E", help="auto, torchscript or dynamo.  [default: auto, which tries both]"
    ),
    click.option(
        "--output-name", "outputs", multiple=True, metavar="NAME", help="Export only this output. Repeatable."
    ),
    click.option("--signature", metavar="NAME", help="A SavedModel's signature.  [default: serving_default]"),
    switch("nchw", "Make a TensorFlow model's image inputs channels-first."),
    switch("trust-code", "Load files that run code: pickles, Keras Lambda layers, the hub's Python."),
    click.option(
        "--reference-device", metavar="D", help="Where PyTorch computes the reference: cpu, cuda or cuda:N."
    ),
)
# Without the batch size and the folder, which mean something else to `batch`.
conversion_options = _together(
    switch("fp16", "Convert to FP16, and keep in FP32 what needs it."),
    click.option(
        "--fp16-mode", metavar="MODE", help="safe, or plain for onnxconverter-common's blanket conversion."
    ),
    switch("fp16-io", "Make float inputs and outputs FP16 too."),
    click.option(
        "--keep-fp32",
        multiple=True,
        metavar="NODE|OP",
        help="Keep these nodes in FP32; * matches anything. Repeatable.",
    ),
    click.option(
        "--opset",
        type=int,
        metavar="N",
        help="The opset to pin.  [default: 17 for export, the file's for optimize]",
    ),
    click.option("--target", metavar="T", help="The AMD runtime to convert for; see `convert list`."),
    switch("simplify", "Simplify the graph with onnxsim.  [default: on]"),
    switch("rewrite", "Replace the nodes that the target does not take.  [default: on]"),
    placement_options,
    click.option(
        "--allow-warning",
        "allow_warnings",
        multiple=True,
        metavar="CODE",
        help="Accept this audit warning. Repeatable.",
    ),
    labels_option,
    input_option,
    _checking_options,
)
pipeline_options = _together(
    click.option(
        "--output", "-o", metavar="DIR", help="The bundle's folder.  [default: artifacts/NAME-PRECISION]"
    ),
    batch_option,
    conversion_options,
)


def recipe_options(given: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as recipe keys."""
    options = {key: value for key, value in given.items() if value is not None and value != ()}
    if "tolerance" in options:
        options["tolerances"] = dict.fromkeys(("fp32", "fp16"), options.pop("tolerance"))
    return options
