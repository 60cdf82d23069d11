"""Writes each graph, and the samples that it is checked on, into a bundle's folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convert.bundle.layout import MODEL, WEIGHTS, graph_file
from convert.bundle.writing import Checked, write_samples
from convert.checks.further import Further
from convert.graph.stamp import stamped
from convert.graph.write import write_model, write_sharing_weights
from convert.parity.measure import Reference
from convert.pipeline.stage import Draft, Entries
from convert.targets.reasons import Hazard
from convert.targets.registry import FINDS_EXTERNAL_DATA

_EMBEDDED = (
    "Each graph holds its own copy of the weights, since up to ROCm 6.3 MIGraphX looks for a weights file in "
    "the working directory. To store them once, serve from the bundle's folder, and add --allow-warning "
    f"{Hazard.EXTERNAL_DATA_NOT_FOUND}."
)


def write_graphs(staged: Path, drafts: Sequence[Draft]) -> list[Draft]:
    """They come back ready for their checks."""
    plan, originals = drafts[0].context.plan, [each.context.original for each in drafts]
    names = [graph_file(it.name, at) for at, it in enumerate(originals)] if drafts[1:] else [MODEL]
    files = {staged / name: stamped(each.model) for name, each in zip(names, drafts, strict=True)}
    is_old = (plan.target.migraphx or FINDS_EXTERNAL_DATA) < FINDS_EXTERNAL_DATA
    can_share = not is_old or Hazard.EXTERNAL_DATA_NOT_FOUND in plan.recipe.allow_warnings
    if drafts[1:] and can_share:
        write_sharing_weights(files, staged / WEIGHTS)
    else:
        for file, model in files.items():
            write_model(model, file)
    graphs = {it.context.original.name: (it.model, file) for it, file in zip(drafts, files, strict=True)}
    notes, written = Entries(notes=[_EMBEDDED] if drafts[1:] and not can_share else []), []
    for file, draft, it in zip(files, drafts, originals, strict=True):
        write_samples(staged, file.name, _arrays(it.reference), _arrays(it.further) if it.further else None)
        further = Further(it.further, it.provenance.generation, graphs) if it.further else None
        entries = draft.context.entries.then(notes)
        written.append(
            Draft(
                draft.model,
                replace(draft.context, file=file, shipped=files[file], further=further, entries=entries),
            )
        )
    return written


def _arrays(reference: Reference) -> Checked:
    return [each.feed for each in reference.samples], reference.outputs, reference.selections
