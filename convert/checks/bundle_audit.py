"""The audit of a bundle: for its own target, with its allowances, and with what its samples showed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from convert.bundle.reading import Bundle
from convert.checks.audit import audit_targets, judged, with_each_batch
from convert.recipe.types import Recipe
from convert.results.manifest import GraphRecord
from convert.results.placement import AuditResult, GraphVerdict
from convert.targets.reasons import Hazard
from convert.targets.registry import Target, get_target


def audit_bundle(
    model: str, folder: Path, stated: Sequence[Target] | None, settings: Recipe
) -> list[AuditResult]:
    """`model` is the path as it was given."""
    manifest = (bundle := Bundle(folder)).manifest
    targets, settings = stated or [get_target(manifest.target)], with_allowances(settings, bundle)
    is_rewritten = bool(manifest.recipe.get("rewrite")) and [it.name for it in targets] == [manifest.target]
    audits = {}
    for name, (file, graph) in graph_files(bundle, model).items():
        # These hold wherever MIGraphX runs the model.
        by_values = tuple(it for it in graph.audit.warnings if it.code == Hazard.VALUE_OUT_OF_RANGE)
        audits[name] = list(audit_targets(file, targets, settings, rewritten=is_rewritten))
        for at, (audit, target) in enumerate(zip(audits[name], targets, strict=True)):
            if manifest.sizes and manifest.sizes.has_open_batch and not settings.inputs:
                audit = with_each_batch(audit, graph.inputs, target)
            warnings = audit.warnings + by_values * bool(target.migraphx)
            audits[name][at] = judged(replace(audit, warnings=warnings), file, target, settings)
    return [worst_of({name: each[at] for name, each in audits.items()}, model) for at in range(len(targets))]


def graph_files(bundle: Bundle, model: str) -> dict[str, tuple[str, GraphRecord]]:
    """By name: the graphs that the path `model` stands for. Their files may have been edited."""
    graphs = [each.record for each in bundle.graphs_at(Path(model))]
    is_named = not bundle.graphs[1:] or not Path(model).is_dir()
    return {it.name: (model if is_named else str(bundle.folder / Path(it.model).name), it) for it in graphs}


def worst_of(audits: Mapping[str, AuditResult], model: str) -> AuditResult:
    names = sorted(audits, key=lambda name: audits[name].badness, reverse=True)
    verdicts = (GraphVerdict(name, audits[name].outcome, audits[name].passed) for name in names)
    return replace(audits[names[0]], model=model, graphs=tuple(verdicts) if names[1:] else ())


def with_allowances(settings: Recipe, bundle: Bundle) -> Recipe:
    stored = bundle.recipe(("allow_cpu", "allow_warnings"))
    return replace(
        settings,
        allow_cpu=(*stored.allow_cpu, *settings.allow_cpu),
        allow_warnings=(*stored.allow_warnings, *settings.allow_warnings),
    )
