"""`audit`: a prediction for each target, or what an installed provider does."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from convert.bundle.layout import MODEL, is_bundle, model_file
from convert.bundle.reading import Bundle
from convert.checks.audit import audit_targets, judged
from convert.checks.placement import check_warning_codes
from convert.errors import BadInputError
from convert.recipe.load import parse_options, settings_from, stored_recipe
from convert.recipe.option import Scope
from convert.recipe.types import OPTIONS, Recipe, keys_within
from convert.results.manifest import Manifest
from convert.results.placement import AuditResult
from convert.system.progress import Timeline
from convert.targets.reasons import Hazard
from convert.targets.registry import get_target


def predictor(
    targets: Sequence[str | None], options: Mapping[str, Any]
) -> Callable[[str], list[AuditResult]]:
    given = parse_options({key: value for key, value in options.items() if value is not None})
    for key in (key for key in given if key in keys_within(Scope.MACHINE) and key != "cache"):
        raise BadInputError(
            f"{OPTIONS[key].flags[0]} applies only to a live audit.",
            "Add --live, or choose a build with --target.",
        )
    settings, chosen = Recipe(**given), list(map(get_target, targets))
    check_warning_codes(settings.allow_warnings)

    def audits_of(model: str) -> list[AuditResult]:
        if (manifest := _manifest_at(model)) is None:
            return list(audit_targets(model, chosen, settings))
        own, recorded = _with_allowances(settings, manifest), manifest.graph.audit
        wanted = [get_target(manifest.target)] if list(targets) == [None] else chosen
        # Only the samples showed these, and they hold wherever MIGraphX runs the model.
        by_values = tuple(each for each in recorded.warnings if each.code == Hazard.VALUE_OUT_OF_RANGE)
        audits = audit_targets(
            model,
            wanted,
            own,
            rewritten=bool(manifest.recipe.get("rewrite")) and wanted == [get_target(manifest.target)],
        )
        return [
            judged(dataclasses.replace(audit, warnings=audit.warnings + by_values), model, target, own)
            if by_values and target.migraphx
            else audit
            for audit, target in zip(audits, wanted, strict=True)
        ]

    return audits_of


def _manifest_at(model: str) -> Manifest | None:
    """Of the bundle that a folder, or a model within one, stands for."""
    folder = model_file(Path(model)).parent
    return Bundle(folder).manifest if model_file(Path(model)).name == MODEL and is_bundle(folder) else None


def _with_allowances(settings: Recipe, manifest: Manifest | None) -> Recipe:
    stored = stored_recipe(manifest.recipe, ("allow_cpu", "allow_warnings")) if manifest else Recipe()
    return dataclasses.replace(
        settings,
        allow_cpu=(*stored.allow_cpu, *settings.allow_cpu),
        allow_warnings=(*stored.allow_warnings, *settings.allow_warnings),
    )


def observer(options: Mapping[str, Any]) -> Callable[[str, Timeline], AuditResult]:
    """Starts the provider."""
    from convert.checks.live_audit import audit_live
    from convert.runtime.providers import AMD_PROVIDERS, choose_backend

    settings = settings_from(options)
    if settings.provider not in ("auto", *AMD_PROVIDERS):
        raise BadInputError(
            f"--live audits AMD's providers, not {settings.provider}.", "Leave out --provider."
        )
    if settings.inputs:
        raise BadInputError(
            "--live loads the file as it is, so --input does not apply.",
            "Pin the shapes with convert optimize --input, and audit its bundle.",
        )
    check_warning_codes(settings.allow_warnings)
    if settings.target != "auto":
        get_target(settings.target)
    backend = choose_backend(dataclasses.replace(settings, require_gpu=True))

    def observe(model: str, timeline: Timeline) -> AuditResult:
        own = _with_allowances(backend.settings, _manifest_at(model))
        return audit_live(model, dataclasses.replace(backend, settings=own), timeline)

    return observe
