"""Whether a bundle may be deployed, by all that its manifest records."""

from collections.abc import Iterable

from convert.results.manifest import Manifest, Validation
from convert.results.parity import ParityResult


def failed_checks(manifest: Manifest) -> list[str]:
    failed = {
        "placement": manifest.is_placement_gated and not all(each.audit.passed for each in manifest.graphs),
        "parity": not all(each.parity.passed for each in manifest.graphs),
        "validation": not all(each.passed for each in current_validations(manifest)),
    }
    return [name for name, has_failed in failed.items() if has_failed]


def current_validations(manifest: Manifest) -> list[Validation]:
    """The latest on each provider, GPU and release: a pass on the CPU does not undo a failure on a GPU."""

    def place(parity: ParityResult) -> tuple[str | None, ...]:
        runtime = parity.runtime or {}
        return parity.provider, str(runtime.get("gfx")), str(runtime.get("onnxruntime"))

    return list({place(each.parity): each for each in manifest.validations}.values())


def parity_runs(manifest: Manifest) -> list[ParityResult]:
    return [*(each.parity for each in manifest.graphs), *(each.parity for each in manifest.validations)]


def has_run_on_a_gpu(runs: Iterable[ParityResult]) -> bool:
    """Whether an AMD provider has computed any of the model."""
    return any(
        run.basis == "observed"
        and run.provider != "cuda"
        and run.outputs
        and (run.placement or {}).get("outcome") != "cpu"
        for run in runs
    )
