"""`convert audit`."""

import click

from convert.cli.output import json_option, print_json, report_error
from convert.errors import EXIT_CHECK_FAILED, ConvertError
from convert.graph.input_spec import parse_input_spec
from convert.targets.registry import DEFAULT_TARGET, TARGETS, get_target

EVERY_TARGET = "all"


@click.command("audit")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option(
    "--target",
    metavar="T",
    help=f"The build to predict for, or '{EVERY_TARGET}' (see `convert list`). "
    f"Default: the installed AMD runtime, else {DEFAULT_TARGET}.",
)
@click.option(
    "--input", "inputs", metavar="NAME:1x3x224x224", multiple=True, help="Fix an input's shape. Repeatable."
)
@click.option("--allow-cpu", metavar="OP", multiple=True, help="Let an operator stay on the CPU. Repeatable.")
@click.option("--allow-warning", metavar="CODE", multiple=True, help="Accept a warning. Repeatable.")
@json_option
@click.option("--verbose", "-v", is_flag=True, help="List every node, and show tracebacks.")
def audit_command(
    models: tuple[str, ...],
    target: str | None,
    inputs: tuple[str, ...],
    allow_cpu: tuple[str, ...],
    allow_warning: tuple[str, ...],
    as_json: bool,
    verbose: bool,
) -> None:
    """Predict where each node will run, why, and what to do about it.

    MODEL is an ONNX file or a bundle folder. No GPU is needed, and no weights are read.
    Exits 1 when a model will not load, leaves real work on the CPU, or is computed differently.
    """
    from convert.gate.placement import check_warning_codes
    from convert.pipeline.auditing import audit_targets

    try:
        targets = list(TARGETS) if target == EVERY_TARGET else [get_target(target).name]
        specs = [parse_input_spec(text) for text in inputs]
        check_warning_codes(allow_warning)
    except ConvertError as error:
        code = report_error(error, model=models[0], as_json=False, verbose=verbose)
        for model in models if as_json else ():
            print_json({"model": model, "error": str(error)})
        raise SystemExit(code) from None

    exit_code = 0
    for model in models:
        try:
            audits = [r.to_json() for r in audit_targets(model, targets, specs, allow_cpu, allow_warning)]
        except Exception as error:  # one bad file must not stop the rest
            exit_code = max(exit_code, report_error(error, model=model, as_json=as_json, verbose=verbose))
            continue
        if as_json:
            for audit in audits:
                print_json(audit)
        else:
            from convert.report.audit import print_audits

            print_audits(audits, every_node=verbose, spaced=len(models) > 1)
        if not all(audit["passed"] for audit in audits):
            exit_code = max(exit_code, EXIT_CHECK_FAILED)
    raise SystemExit(exit_code)
