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


comparison_options = _together(
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="NAME:1x3x224x224[:DTYPE]",
        help="An input's static shape. Repeatable.",
    ),
    click.option("--batch", type=int, metavar="N", help="The batch size.  [default: 1]"),
    click.option(
        "--samples", metavar="PATH", help="Images, .npy or .npz files to use in place of the built-in inputs."
    ),
    click.option(
        "--task",
        metavar="TASK",
        help="How to compare outputs: classification, segmentation, detection or features.",
    ),
    click.option(
        "--tolerance",
        type=float,
        metavar="X",
        help="The limit on max|difference| / max|reference|.  [default: 1e-4, FP16 2e-2]",
    ),
    click.option(
        "--provider", metavar="P", help="Where parity runs: auto, cpu, migraphx or rocm.  [default: auto]"
    ),
    click.option(
        "--runtime",
        metavar="PYTHON",
        help="The interpreter that has AMD's ONNX Runtime, if this one has not.",
    ),
    json_option,
    verbose_option,
)

pipeline_options = _together(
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
    click.option(
        "--allow-cpu", multiple=True, metavar="OP", help="Let this operator stay on the CPU. Repeatable."
    ),
    click.option(
        "--allow-warning",
        "allow_warnings",
        multiple=True,
        metavar="CODE",
        help="Accept this audit warning. Repeatable.",
    ),
    switch("placement-gate", "Fail when the placement check does.  [default: on]"),
    switch("cache", "Allow reuse of earlier stage results. This release stores none."),
    click.option(
        "--output", "-o", metavar="DIR", help="The bundle's folder.  [default: artifacts/NAME-PRECISION]"
    ),
    comparison_options,
)


def recipe_options(given: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as recipe keys."""
    options = {key: value for key, value in given.items() if value is not None and value != ()}
    if "tolerance" in options:
        options["tolerances"] = dict.fromkeys(("fp32", "fp16"), options.pop("tolerance"))
    return options
