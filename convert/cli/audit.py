from collections.abc import Callable
from typing import Any

import click

from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import quietly
from convert.errors import BadInputError
from convert.results.placement import AuditResult
from convert.targets.registry import DEFAULT_TARGET, TARGETS

EVERY_TARGET = "all"


@click.command("audit")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option(
    "--target",
    metavar="T",
    help=f"The build to predict for, or '{EVERY_TARGET}' (see `convert list`). "
    f"Default: a bundle's own, else the installed AMD runtime, else {DEFAULT_TARGET}.",
)
@click.option(
    "--live", is_flag=True, help="Ask the installed provider, and show where the prediction differs."
)
@recipe_flags("audit", without=["target"])
@output_flags()
def command(models: tuple[str, ...], target: str | None, live: bool, out: Output, **given: Any) -> None:
    """Predict where each node will run, why, and what to do about it.

    MODEL is an ONNX file or a bundle folder. Without --live, no GPU is needed and no weights are read.
    Exits 1 when a model will not load, leaves real work on the CPU, or is computed differently.
    """
    from convert.commands.audit import predictor

    with out.exiting(models):
        targets = list(TARGETS) if target == EVERY_TARGET else [target]
        audits_of = _observer(target, given, out) if live else predictor(targets, given)
        for model in models:
            with out.catching([model]):  # one bad file must not stop the rest
                for audit in (audits := audits_of(model)):
                    out.add(audit)
                if not out.as_json:
                    from convert.report.audit import print_audits

                    allowed = [code.strip().lower() for code in given["allow_warnings"] or ()]
                    print_audits(audits, allowed, every_node=out.verbose, spaced=len(models) > 1)


def _observer(target: str | None, given: dict[str, Any], out: Output) -> Callable[[str], list[AuditResult]]:
    from convert.commands.audit import observer
    from convert.system.progress import Timeline

    if target == EVERY_TARGET:
        raise BadInputError("--live observes one build, not every target.", "Leave out --target.")
    with quietly(out.verbose):
        observe = observer(given | {"target": target})

    def audits_of(model: str) -> list[AuditResult]:
        with quietly(out.verbose) as progress:
            return [observe(model, Timeline(progress))]

    return audits_of
