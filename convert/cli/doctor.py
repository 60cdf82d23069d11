from typing import Any

import click

from convert.api import doctor
from convert.cli.options import device_option, recipe_options, runtime_option, timeout_option
from convert.cli.output import json_option, verbose_option
from convert.cli.running import run_and_exit
from convert.errors import MissingRequirementError


@click.command("doctor")
@runtime_option
@device_option
@timeout_option
@json_option
@verbose_option
def doctor_command(as_json: bool, verbose: bool, **given: Any) -> None:
    """Say what is wrong with this machine's ROCm and ONNX Runtime, and the command that mends it.

    It changes nothing. Exits 3 unless a small model gives the right result on an AMD GPU.
    """
    from convert.report.doctor import print_doctor

    def work(progress: Any) -> dict[str, Any]:
        return doctor(progress=progress, **recipe_options(given)).to_json()

    run_and_exit(
        work,
        print_doctor,
        model="",
        as_json=as_json,
        verbose=verbose,
        if_failed=MissingRequirementError.exit_code,
    )
