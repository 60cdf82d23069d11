"""Whether a bundle may be deployed, by all that its manifest records."""

from collections.abc import Collection, Iterable, Sequence

from convert.checks.placement import placement_failures
from convert.graph.input_spec import BATCH
from convert.recipe.types import Recipe
from convert.results.manifest import Manifest, Validation
from convert.results.parity import ParityResult
from convert.results.serving import PreprocessingCheck
from convert.results.sizes import PaddingCheck
from convert.targets.reasons import Hazard


def failed_checks(manifest: Manifest) -> list[str]:
    allowed = manifest.recipe.get("allow_warnings") or ()
    failed = {
        "placement": manifest.is_placement_gated and not all(each.audit.passed for each in manifest.graphs),
        "parity": not all(each.parity.passed for each in manifest.graphs),
        "preprocessing": bool(preprocessing_failures(manifest, allowed)),
        "padding": bool(padding_failures(manifest, allowed)),
        "accuracy": bool(manifest.accuracy and not manifest.accuracy.passed),
        "validation": not all(each.passed for each in current_validations(manifest)),
    }
    return [name for name, has_failed in failed.items() if has_failed]


def preprocessing_failures(manifest: Manifest, allowed: Collection[str]) -> list[PreprocessingCheck]:
    return (
        []
        if Hazard.PREPROCESSING_DIFFERS in allowed
        else [it for it in manifest.preprocessing if not it.passed]
    )


def padding_failures(manifest: Manifest, allowed: Collection[str]) -> list[PaddingCheck]:
    return [
        it
        for it in (manifest.sizes.checks if manifest.sizes else ())
        if it.changes and hazard_of(it) not in allowed
    ]


def hazard_of(check: PaddingCheck) -> Hazard:
    return Hazard.ROWS_LEAK if check.axis == BATCH else Hazard.PADDING_CHANGES_RESULTS


def current_validations(manifest: Manifest) -> list[Validation]:
    """The latest on each provider, GPU and release, and each failure that no run as strict has undone."""
    return standing(manifest.validations)


def standing(validations: Sequence[Validation]) -> list[Validation]:
    def place(each: Validation) -> tuple[str | None, ...]:
        runtime = each.parity.runtime or {}
        return each.parity.provider, str(runtime.get("gfx")), str(runtime.get("onnxruntime"))

    kept: list[Validation] = []
    for later in validations:
        kept = [it for it in kept if place(it) != place(later) or not (it.passed or _is_as_strict(later, it))]
        kept.append(later)
    return kept


def _is_as_strict(later: Validation, earlier: Validation) -> bool:
    """Any stated agreement lets labels differ beyond near-ties, so it compares only with another."""
    new, old = later.allowances, earlier.allowances
    return (
        later.parity.tolerance <= earlier.parity.tolerance
        and (new.agreement or 1) >= (old.agreement or 1)
        and (new.agreement is not None or old.agreement is None)
        and set(new.allow_cpu) <= set(old.allow_cpu)
        and new.placement_gate >= old.placement_gate
    )


def failures_at_export(manifest: Manifest, settings: Recipe) -> list[str]:
    """What a replay cannot undo. The placement is judged again, with the allowances of the `settings`."""
    lines = [
        *(
            f"Its placement failed on {graph.audit.target}: {line}"
            for graph in manifest.worst_first
            for line in placement_failures(graph.audit, settings.allow_cpu, settings.allow_warnings)
            if settings.placement_gate
        ),
        *(
            f"Its parity failed: {each.code}: {each.detail}"
            for graph in manifest.worst_first
            for run in graph.parity.runs
            for each in run.failures
        ),
        *(
            f"Its steps for a {each.kind} are not those of {each.library}."
            for each in preprocessing_failures(manifest, settings.allow_warnings)
        ),
        *(
            f"Padding its {each.axis} from {each.real} to {each.padded} changes {each.changes[0]}."
            for each in padding_failures(manifest, settings.allow_warnings)
        ),
        *(
            f"Its accuracy failed: {line}"
            for line in (manifest.accuracy.failures if manifest.accuracy else ())
        ),
    ]
    return list(dict.fromkeys(lines))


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
