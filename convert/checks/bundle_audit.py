"""The audit of a bundle: for its own target, with its allowances, and with what its samples showed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convert.bundle.reading import Bundle
from convert.checks.audit import audit_targets, judged
from convert.recipe.types import Recipe
from convert.results.placement import AuditResult
from convert.targets.reasons import Hazard
from convert.targets.registry import Target, get_target


def audit_bundle(
    model: str, folder: Path, stated: Sequence[Target] | None, settings: Recipe
) -> list[AuditResult]:
    """`model` is the path as it was given."""
    manifest = (bundle := Bundle(folder)).manifest
    targets, settings = stated or [get_target(manifest.target)], with_allowances(settings, bundle)
    is_rewritten = bool(manifest.recipe.get("rewrite")) and [it.name for it in targets] == [manifest.target]
    # These hold wherever MIGraphX runs the model.
    by_values = tuple(it for it in manifest.graph.audit.warnings if it.code == Hazard.VALUE_OUT_OF_RANGE)
    return [
        judged(replace(audit, warnings=audit.warnings + by_values), model, target, settings)
        if by_values and target.migraphx
        else audit
        for audit, target in zip(
            audit_targets(model, targets, settings, rewritten=is_rewritten), targets, strict=True
        )
    ]


def with_allowances(settings: Recipe, bundle: Bundle) -> Recipe:
    stored = bundle.recipe(("allow_cpu", "allow_warnings"))
    return replace(
        settings,
        allow_cpu=(*stored.allow_cpu, *settings.allow_cpu),
        allow_warnings=(*stored.allow_warnings, *settings.allow_warnings),
    )
