"""The tasks that run on the nodes of a Ray cluster. A job's own failure is returned, never raised."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from convert.batching.messages import JobOutcome, JobRequest
from convert.batching.shipping import PackedFiles, from_root, pack_bundle, unpack
from convert.batching.slots import Slot
from convert.bundle.layout import failed_folder
from convert.bundle.reading import Bundle
from convert.errors import MissingRequirementError, as_convert_error
from convert.recipe.load import settings_from
from convert.runtime.providers import choose_backend
from convert.system.processes import scratch_folder
from convert.targets.registry import get_target
from convert.version import __version__


def target_of_node(runtime: str | None) -> str | JobOutcome:
    try:
        settings = settings_from({"provider": "cpu", "runtime": runtime})
        return get_target(choose_backend(settings).target).name
    except Exception as error:
        return JobOutcome(error=as_convert_error(error))


def build(
    request: JobRequest, inputs: PackedFiles, timeout: float | None, version: str
) -> tuple[JobOutcome, PackedFiles]:
    """In a worker of its own, so that a model's crash is not taken for a lost node."""
    try:
        if version != __version__:
            raise MissingRequirementError(
                f"A node has convert {__version__}, and not {version}.",
                "Install the same release on every node.",
            )
        with scratch_folder() as root:
            unpack(inputs, root)
            (here := root / from_root(request.folder)).mkdir(parents=True, exist_ok=True)
            (slot := _slot(timeout)).start(dataclasses.replace(request, folder=here))
            if not (outcome := slot.outcome()).manifest:
                return outcome, {}
            folder = here / request.job.folder
            return outcome, pack_bundle(folder if outcome.manifest.passed else failed_folder(folder))
    except Exception as error:
        return JobOutcome(error=as_convert_error(error)), {}


def validate(files: PackedFiles, options: Mapping[str, Any]) -> JobOutcome:
    from convert.commands.validate import validate_bundle

    try:
        with scratch_folder() as root:
            unpack(files, folder := root / "bundle")
            result = validate_bundle(folder, options)
            if not result.recorded:
                raise MissingRequirementError(result.parity.notes[-1], "Check the GPU node's TMPDIR.")
            return JobOutcome(dataclasses.replace(Bundle(folder).manifest, passed=result.passed))
    except Exception as error:
        return JobOutcome(error=as_convert_error(error))


@functools.cache
def _slot(timeout: float | None) -> Slot:
    """It lives as long as Ray's worker, and so do its imports. Ray sets the number of threads."""
    return Slot(None, timeout)
