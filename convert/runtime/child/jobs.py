"""The jobs. Each adds to FOLDER/result.json as it goes, so that a crash leaves what was seen before it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import platform
import sys
import time
from pathlib import Path
from typing import Any

from . import surroundings


class ChildJob:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.request = json.loads((folder / "request.json").read_text(encoding="utf-8"))
        self.result: dict[str, Any] = {}

    def tell(self, **facts: Any) -> None:
        self.result.update(facts)
        (self.folder / "next.json").write_text(json.dumps(self.result))
        (self.folder / "next.json").replace(self.folder / "result.json")

    def feeds(self) -> Any:
        import numpy as np

        return (np.load(self.folder / f"in-{index}.npz") for index in range(self.request["feeds"]))


def describe(job: ChildJob) -> Any:
    job.tell(
        phase="importing",
        python=platform.python_version(),
        executable=sys.executable,
        packages=surroundings.packages(),
    )
    import onnxruntime as ort

    from .sessions import installed_providers, plugin_module

    plugin = plugin_module()
    job.tell(
        version=ort.__version__,
        folder=str(Path(ort.__file__).parent),
        installed=installed_providers(ort),
        plugin=plugin,
        plugin_libraries=list(map(str, importlib.import_module(plugin).get_library_paths()))
        if plugin
        else [],
    )
    return ort


def start(job: ChildJob) -> None:
    """Starts those of the wanted providers that are installed, on a model of one node."""
    if "reference" in job.request:
        with contextlib.suppress(ImportError):  # MIGraphX alone is enough
            describe(job)
        _compile(job)
        job.tell(migraphx=surroundings.migraphx_version())
        return
    ort = describe(job)
    from .sessions import open_session

    providers = [name for name in job.request["providers"] if name in job.result["installed"]]
    job.tell(phase="starting", providers=providers)
    if providers:
        open_session(ort, {**job.request, "providers": providers})
        libraries = surroundings.loaded_libraries()
        job.tell(libraries=libraries, **surroundings.gpu_of(job.request["device"], libraries))


def run(job: ChildJob) -> None:
    _answer(job, _compile(job).outputs)


def generate(job: ChildJob) -> None:
    from . import generation

    request = job.request
    graphs = {name: _compile(job, own).advancing() for name, own in request["graphs"].items()}
    _answer(job, functools.partial(generation.generate, graphs, request["inputs"], request["rules"]))


def _answer(job: ChildJob, compute: Any) -> None:
    """A stream's session stays open: each line of standard input is a number of new feeds."""
    if not job.request.get("stream"):
        _answer_once(job, compute)
    for line in sys.stdin if job.request.get("stream") else ():
        job.request["feeds"] = int(line)
        _answer_once(job, compute)
        print(job.request["log_id"], flush=True)


def _answer_once(job: ChildJob, compute: Any) -> None:
    import numpy as np

    names = []
    for index, feed in enumerate(job.feeds()):
        outputs = compute(feed)
        np.savez(job.folder / f"out-{index}.npz", *outputs.values())
        names.append(list(outputs))
    job.tell(names=names)


def measure(job: ChildJob) -> None:
    from .timing import time_calls

    job.tell(**time_calls(_compile(job).prepared(next(job.feeds())), **job.request["effort"]))


def _compile(job: ChildJob, own: Any = ()) -> Any:
    """`own` is the part of the request for one graph of several."""
    from .reference import ReferenceSession
    from .sessions import ProviderSession

    if "reference" not in job.request:
        importlib.import_module("onnxruntime")
    job.tell(phase="compiling")
    if job.request.get("in_model_folder"):
        os.chdir(Path(job.request["model"]).parent)
    begun = time.perf_counter()
    session = (ReferenceSession if "reference" in job.request else ProviderSession)(
        {**job.request, **dict(own)}
    )
    job.tell(phase="running", load_seconds=time.perf_counter() - begun, **session.facts)
    return session


def main(folder: Path) -> None:
    job = ChildJob(folder)
    job.tell(phase="importing")
    try:
        jobs = {"describe": describe, "start": start, "run": run, "generate": generate, "measure": measure}
        jobs[job.request["job"]](job)
        job.tell(phase="done")
    except Exception as error:
        job.tell(error=str(error) or type(error).__name__)
    sys.stdout.flush()
    os._exit(0)  # GPU libraries can crash or hang while they unload
