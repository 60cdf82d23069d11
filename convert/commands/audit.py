"""`audit`: a prediction for each target, or what an installed provider does."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from convert.bundle.layout import bundle_of
from convert.checks.audit import audit_targets
from convert.checks.placement import check_warning_codes
from convert.errors import BadInputError
from convert.recipe.load import parse_options, settings_from
from convert.recipe.option import Scope
from convert.recipe.types import OPTIONS, Recipe, keys_within
from convert.results.placement import AuditResult
from convert.system.progress import Timeline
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
        if not (folder := bundle_of(Path(model))):
            return list(audit_targets(model, chosen, settings))
        from convert.checks.bundle_audit import (
            audit_bundle,  # a bare file does not wait for the manifest's types
        )

        return audit_bundle(model, folder, None if list(targets) == [None] else chosen, settings)

    return audits_of


def observer(options: Mapping[str, Any]) -> Callable[[str, Timeline], AuditResult]:
    """Starts the provider."""
    from convert.bundle.reading import Bundle
    from convert.checks.bundle_audit import graph_files, with_allowances, worst_of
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
        if not (folder := bundle_of(Path(model))):
            return audit_live(model, backend, timeline)
        own = dataclasses.replace(
            backend, settings=with_allowances(backend.settings, bundle := Bundle(folder))
        )
        files = graph_files(bundle, model).items()
        return worst_of({name: audit_live(file, own, timeline) for name, (file, _) in files}, model)

    return observe
