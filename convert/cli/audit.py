"""`convert audit`."""

import sys
from collections.abc import Callable
from typing import Any

import click

from convert.cli.options import provider_options, recipe_options, report_options
from convert.cli.output import ReportFiles, json_option, print_json, report_error
from convert.errors import EXIT_CHECK_FAILED, BadInputError
from convert.graph.input_spec import parse_input_spec
from convert.targets.registry import DEFAULT_TARGET, TARGETS, get_target

EVERY_TARGET = "all"
Audits = Callable[[str], list[dict[str, Any]]]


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
@click.option(
    "--allow-warning", "allow_warnings", metavar="CODE", multiple=True, help="Accept a warning. Repeatable."
)
@click.option(
    "--live", is_flag=True, help="Ask the installed provider, and show where the prediction differs."
)
@provider_options
@report_options
@json_option
@click.option("--verbose", "-v", is_flag=True, help="List every node, and show tracebacks.")
def audit_command(
    models: tuple[str, ...],
    live: bool,
    as_json: bool,
    verbose: bool,
    junit: str | None,
    markdown: str | None,
    **given: Any,
) -> None:
    """Predict where each node will run, why, and what to do about it.

    MODEL is an ONNX file or a bundle folder. Without --live, no GPU is needed and no weights are read.
    Exits 1 when a model will not load, leaves real work on the CPU, or is computed differently.
    """
    reports = ReportFiles("audit", junit, markdown)
    try:
        reports.prepare()
        audits_of = _observer(given, verbose) if live else _predictor(**given)
    except Exception as error:
        sys.exit(
            reports.finish(report_error(error, model=models, as_json=as_json, verbose=verbose, to=reports))
        )

    exit_code = 0
    for model in models:
        try:
            audits = audits_of(model)
        except Exception as error:  # one bad file must not stop the rest
            exit_code = max(
                exit_code, report_error(error, model=model, as_json=as_json, verbose=verbose, to=reports)
            )
            continue
        reports.results += audits
        if as_json:
            for audit in audits:
                print_json(audit)
        else:
            from convert.report.audit import print_audits

            print_audits(audits, every_node=verbose, spaced=len(models) > 1)
        if not all(audit["passed"] for audit in audits):
            exit_code = max(exit_code, EXIT_CHECK_FAILED)
    sys.exit(reports.finish(exit_code))


def _predictor(
    target: str | None,
    inputs: tuple[str, ...],
    allow_cpu: tuple[str, ...],
    allow_warnings: tuple[str, ...],
    **for_live: Any,
) -> Audits:
    from convert.checks.audit import audit_targets, refuse_live_options
    from convert.checks.placement import check_warning_codes

    refuse_live_options(recipe_options(for_live))
    targets = list(TARGETS) if target == EVERY_TARGET else [get_target(target).name]
    specs = [parse_input_spec(text) for text in inputs]
    check_warning_codes(allow_warnings)
    return lambda model: [
        each.to_json() for each in audit_targets(model, targets, specs, allow_cpu, allow_warnings)
    ]


def _observer(given: dict[str, Any], verbose: bool) -> Audits:
    from convert.checks.live_audit import audit_live, live_backend
    from convert.cli.running import quietly
    from convert.recipe.load import settings_from
    from convert.system.progress import Timeline

    if given["target"] == EVERY_TARGET:
        raise BadInputError("--live observes one build, not every target.", "Leave out --target.")
    with quietly(verbose):
        backend = live_backend(settings_from(recipe_options(given)))

    def observe(model: str) -> list[dict[str, Any]]:
        with quietly(verbose) as progress:
            return [audit_live(model, backend, Timeline(progress)).to_json()]

    return observe
