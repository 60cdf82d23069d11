"""Loading, running and timing a model on a backend. MIGraphX's compiled programs are kept between runs."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from convert.errors import ConversionError, MissingRequirementError
from convert.graph.signature import inputs_of
from convert.graph.skeleton import files_of, read_skeleton
from convert.results.generation import Generation
from convert.runtime.child.options import SINGLE_PROGRAM
from convert.runtime.child_process import ChildResult, ask_child, streaming_child
from convert.runtime.compile_cache import refuse_collisions, shares_a_folder, stated_folder
from convert.runtime.cpu import cpu_beside, generation_request
from convert.runtime.loadable import loadable
from convert.runtime.providers import Backend, took_no_work
from convert.system.arrays import Arrays
from convert.system.cache import open_cache
from convert.system.hashing import digest_of, sha256_of
from convert.system.processes import scratch_folder

# Gets a line that says what is being waited for.
Waiting = Callable[[str], None]

_COMPILER_VARIABLES = ("ORT_MIGRAPHX_", "MIGRAPHX_", "HSA_OVERRIDE_")


def execute(
    backend: Backend,
    model: Path,
    feeds: Sequence[Arrays] = (),
    *,
    basic: bool = False,
    waiting: Waiting | None = None,
) -> ChildResult:
    """Without feeds it only loads the model. With `basic`, the placement names the file's own nodes."""
    if backend.name == "cpu":
        with loadable(model, cpu_beside(backend)) as file:
            return _ask(backend, backend.request("run", file, feeds) | {"basic": basic}, feeds, waiting)
    request = backend.request("run", model, feeds) | {"basic": basic}
    if shares_a_folder(backend):
        return _ask(backend, request | _shared_folder(backend, [model]), feeds, waiting)
    has_one_size = len({str([array.shape for array in feed.values()]) for feed in feeds}) < 2
    if not (
        "migraphx" in backend.providers
        and backend.settings.cache
        and backend.facts.get("gfx")
        and has_one_size
    ):
        return _ask(backend, request, feeds, waiting)
    cache, key = open_cache(), _compiled_key(backend, model, feeds)
    with scratch_folder() as folder:
        reused = cache.fetch(key, folder) is not None
        answer = _ask(backend, request | {"compiled": str(folder)}, feeds, waiting)
        programs = [path for path in folder.iterdir() if path.is_file()]
        # Releases that write one file write every partition over it.
        is_whole = answer.placement and (
            answer.placement.partitions == 1 or folder / SINGLE_PROGRAM not in programs
        )
        if answer.error:
            cache.drop(key)
        elif programs and is_whole and not reused:
            cache.store(key, {}, programs)
    if answer.error and not answer.timed_out and "error" not in answer.facts:
        return _ask(backend, request, feeds, waiting)  # with a cache, an input of unknown rank crashes it
    return dataclasses.replace(answer, facts=answer.facts | {"compiled_before": reused})


def execute_generation(
    backend: Backend,
    files: Mapping[str, Path],
    rules: Generation,
    feeds: Sequence[Arrays],
    waiting: Waiting | None,
) -> ChildResult:
    """`files` are the graphs, by name."""
    folder = _shared_folder(backend, list(files.values())) if shares_a_folder(backend) else {}
    with ExitStack() as stack:
        if backend.name == "cpu":
            files = {
                name: stack.enter_context(loadable(it, cpu_beside(backend))) for name, it in files.items()
            }
        return _ask(backend, generation_request(backend, files, rules) | folder, feeds, waiting)


def check_answer(backend: Backend, file: Path, answer: ChildResult, *, has_placement: bool = True) -> None:
    if answer.error:
        cause = f"The {backend.name} provider cannot run {file}: {answer.error}"
        raise ConversionError(cause, "convert audit may say more.")
    if has_placement and (idle := took_no_work(backend, answer)):
        fix = "convert audit --live says why; or use --provider cpu."
        raise MissingRequirementError(f"{file} did not run on the GPU: {idle}.", fix)


def _shared_folder(backend: Backend, files: Sequence[Path]) -> dict[str, str]:
    for file in files:
        proto = read_skeleton(file).model
        refuse_collisions(file, {it.key: it.value for it in proto.metadata_props}, inputs_of(proto), backend)
    return stated_folder(backend)


def time_model(
    backend: Backend, model: Path, feed: Arrays, effort: Mapping[str, float], waiting: Waiting | None = None
) -> ChildResult:
    """Never from the cache: the time to compile is one of the figures."""
    with loadable(model, cpu_beside(backend)) if backend.name == "cpu" else nullcontext(model) as file:
        request = backend.request("measure", file, [feed]) | {"effort": dict(effort)}
        return _ask(backend, request, [feed], waiting)


def open_stream(
    backend: Backend, request: dict[str, Any], files: Sequence[Path], waiting: Waiting
) -> AbstractContextManager[Callable[[Sequence[Arrays]], ChildResult]]:
    """One session, which stays open. `files` are those of the request."""
    request = request | (_shared_folder(backend, files) if shares_a_folder(backend) else {})
    limit = backend.settings.provider_timeout
    return streaming_child(backend.python, request, seconds=limit, watch=partial(_watch, backend, waiting))


def _watch(backend: Backend, waiting: Waiting | None, phase: str, spent: float) -> None:
    doing = "MIGraphX is compiling" if (phase, backend.name) == ("compiling", "migraphx") else None
    doing = doing or f"the {backend.name} provider is {'running' if phase == 'running' else 'loading'}"
    if waiting:
        waiting(f"{doing} the model: {spent:.0f} s of at most {backend.settings.provider_timeout:g} s")


def _ask(
    backend: Backend, request: dict[str, Any], feeds: Sequence[Arrays], waiting: Waiting | None
) -> ChildResult:
    limit, watch = backend.settings.provider_timeout, partial(_watch, backend, waiting)
    answer = ask_child(backend.python, request, feeds, seconds=limit, watch=watch)
    if answer.timed_out:
        return dataclasses.replace(answer, error=f"{answer.error}; --provider-timeout allows more")
    return answer


def _compiled_key(backend: Backend, model: Path, feeds: Sequence[Arrays]) -> str:
    """The provider names a program after the graph alone, and would serve it for other weights too."""
    return digest_of(
        "compiled",
        [sha256_of(path) for path in files_of(model)],
        [{name: array.shape for name, array in feed.items()} for feed in feeds[:1]],
        [backend.facts.get(fact) for fact in ("gpu", "gfx", "version", "libraries", "providers")],
        dict(backend.settings.provider_options),
        {name: value for name, value in os.environ.items() if name.startswith(_COMPILER_VARIABLES)},
    )
