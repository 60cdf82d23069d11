from typing import Any

import click

from convert import api
from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import run_and_show
from convert.errors import MissingRequirementError


@click.command("doctor")
@recipe_flags("doctor")
@output_flags("as_json", "verbose")
def command(out: Output, **given: Any) -> None:
    """Say what is wrong with this machine's ROCm and ONNX Runtime, and the command that fixes it.

    It changes nothing. Exits 3 unless a small model gives the right result on an AMD GPU.
    """
    from convert.report.doctor import print_doctor

    with out.exiting([""]):
        if_failed = MissingRequirementError.exit_code
        run_and_show(
            lambda progress: api.doctor(progress=progress, **given), print_doctor, out, if_failed=if_failed
        )
