"""A Triton model repository: a model for each graph, and a new version beside the old ones."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from convert.bundle.layout import MODEL, SCRATCH_PREFIX, is_bundle
from convert.bundle.reading import BundledGraph
from convert.checks.serving import nodes_on_rocm
from convert.deployment.request import PackageRequest, shipped_model
from convert.deployment.triton_config import CONFIG, TritonModel
from convert.errors import BadInputError
from convert.graph.input_spec import BATCH
from convert.graph.write import write_model
from convert.results.deployment import PackagedModel
from convert.results.manifest import Manifest
from convert.system.folders import locked
from convert.system.hashing import digest_of, sha256_of
from convert.system.processes import scratch_folder
from convert.targets.registry import get_target

USUAL_MAX_BATCH = 8
RECORD = "package.json"  # in a version's folder: what a later version is compared with
_UNSAFE = r"[^A-Za-z0-9_.-]+|^[.-]+"
_NO_BATCHING = "Triton does not batch its requests: a port has no batch axis, or rows affect each other."
_BUCKETS = "There is a model for each bucket. A client picks one, pads its input, and trims the outputs."


def package(request: PackageRequest) -> tuple[list[PackagedModel], list[str]]:
    """Also returns the notes."""
    manifest, root = request.bundle.manifest, request.output.resolve()
    if nodes_on_rocm(manifest) or not get_target(manifest.target).migraphx:
        raise BadInputError(
            f"On {manifest.target} this model needs the ROCm provider, and Triton offers only MIGraphX.",
            "Export it with --target rocm-7.2, or the later release that your Triton has.",
        )
    if request.name and re.search(_UNSAFE, request.name):
        raise BadInputError(f"{request.name!r} cannot name a model.", "Use letters, digits, _, - and dots.")
    if is_bundle(root):
        raise BadInputError(f"{request.output} is a bundle.", "Choose another folder with -o.")
    graphs = request.bundle.graphs_at(request.path)
    models = [_model(each, request) for each in graphs]
    notes = [_BUCKETS] * bool(graphs[1:])
    notes += [_NO_BATCHING] * bool(
        manifest.sizes and manifest.sizes.has_open_batch and not models[0].max_batch
    )
    root.parent.mkdir(parents=True, exist_ok=True)
    # Outside the repository if possible, since a server that polls it would see the scratch folder.
    beside = (
        root if root.is_mount() or (root.is_dir() and not os.access(root.parent, os.W_OK)) else root.parent
    )
    with scratch_folder(beside, SCRATCH_PREFIX) as scratch:
        for graph, model in zip(graphs, models, strict=True):
            _write(scratch / "new" / model.name, graph, model, request)
        with locked(root.parent):
            versions = [_next_version(root / it.name, scratch / "new" / it.name) for it in models]
            if not root.exists():
                (scratch / "new").rename(root)
            for model, (version, is_new) in zip(models, versions, strict=True):
                if is_new and (new := scratch / "new" / model.name).exists():
                    notes += _move_in(new, root / model.name, version)
    return [
        PackagedModel(it.name, request.output / it.name, *each)
        for it, each in zip(models, versions, strict=True)
    ], notes


def _model(graph: BundledGraph, request: PackageRequest) -> TritonModel:
    manifest, record = graph.bundle.manifest, graph.record
    name = request.name or manifest.name
    name += f"-{Path(record.model).stem}" if record.name else ""
    most = _max_batch(manifest, graph, request.max_batch)
    stated = {"migraphx_max_dynamic_batch": most, "migraphx_model_cache_dir": request.compile_cache}
    labels = manifest.labels or []
    scored = [
        it.name
        for it in record.outputs
        if labels and [n for n in it.shape or () if n not in (1, BATCH)] == [len(labels)]
    ]
    return TritonModel(
        re.sub(_UNSAFE, "_", name)[:200],
        record.inputs,
        record.outputs,
        most,
        dict.fromkeys(scored[:1] if manifest.recipe.get("task") in (None, "classification") else [], labels),
        graph.feeds[0],
        {key: str(value) for key, value in stated.items() if value},
    )


def _max_batch(manifest: Manifest, graph: BundledGraph, stated: int | None) -> int:
    shapes = [port.shape or () for port in (*graph.record.inputs, *graph.record.outputs)]
    leaks = manifest.sizes and any(it.changes for it in manifest.sizes.checks if it.axis == BATCH)
    can_batch = not leaks and all(shape[:1] == (BATCH,) and BATCH not in shape[1:] for shape in shapes)
    if stated is None:
        return USUAL_MAX_BATCH * can_batch
    if not can_batch:
        fix = "Export it with --dynamic-batch, and with a batch axis in every input and output."
        raise BadInputError("--max-batch does not apply, since Triton cannot batch this model.", fix)
    if type(stated) is not int or not 0 < stated < 1 << 16 or stated.bit_count() > 1:
        raise BadInputError(
            f"--max-batch is {stated!r}.", "MIGraphX compiles powers of two: give one, such as 8."
        )
    return stated


def _write(folder: Path, graph: BundledGraph, model: TritonModel, request: PackageRequest) -> None:
    (version := folder / "1").mkdir(parents=True)
    for name, content in model.files().items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    with scratch_folder() as scratch:
        write_model(shipped_model(graph, scratch), version / MODEL)
    hashes = [sha256_of(path) for path in sorted(version.iterdir())]
    interface = digest_of(
        [list(map(str, (*model.inputs, *model.outputs))), bool(model.max_batch), model.labels]
    )
    record = {"model": digest_of(hashes), "interface": interface, "config": sha256_of(folder / CONFIG)}
    (version / RECORD).write_text(json.dumps(record))
    for path in request.companions:
        shutil.copyfile(path, version / path.name)


def _latest(folder: Path) -> tuple[int, dict[str, Any]]:
    version = max((int(each.name) for each in folder.iterdir() if each.name.isdecimal()), default=0)
    with suppress(OSError, ValueError, TypeError):
        return version, dict(json.loads((folder / str(version) / RECORD).read_bytes()))
    return version, {}


def _next_version(place: Path, new: Path) -> tuple[int, bool]:
    """Also whether it differs from the latest. All versions share one config, so they must fit it."""
    if not place.exists() or (place.is_dir() and not any(place.iterdir())):
        return 1, True
    (version, old), (_, own) = _latest(place) if place.is_dir() else (0, {}), _latest(new)
    if old.get("interface") != own["interface"]:
        what = "has other inputs, outputs or labels" if old else "was not written by convert package"
        raise BadInputError(f"The model at {place} {what}, so no version is added.", "Choose another --name.")
    return (version, False) if old == own else (version + 1, True)


def _move_in(new: Path, place: Path, version: int) -> list[str]:
    if version == 1:
        new.rename(place)
        return []
    config = place / CONFIG
    is_edited = config.is_file() and sha256_of(config) != _latest(place)[1].get("config")
    if not is_edited:
        (new / CONFIG).replace(config)
    (new / "1").rename(place / str(version))
    return [f"{config} has been edited, so it stays as it is."] * is_edited
