"""A Ray cluster as a pool. Any node builds, those with an AMD GPU validate, and the bundles come back."""

import dataclasses
import itertools
import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import ray
from ray import exceptions

from convert.batching import remote
from convert.batching.jobs import Job
from convert.batching.messages import JobOutcome, JobRequest
from convert.batching.shipping import pack, pack_bundle, unpack
from convert.batching.sizing import JOB_BYTES
from convert.bundle.writing import describe_files, staging_folder
from convert.errors import BadInputError, ConversionError, MissingRequirementError, as_convert_error, brief
from convert.pipeline.publishing import publish_bundle
from convert.recipe.option import Scope
from convert.recipe.types import Recipe, keys_within
from convert.results.manifest import Manifest
from convert.runtime.providers import refuse_contradiction
from convert.targets.registry import get_target
from convert.version import __version__

# A node declares the first by hand. Ray adds the second itself, for the cards that it knows.
DECLARED_GPU, DETECTED_GPU = "amd_gpu", "accelerator_type:AMD"

_LOSSES = (
    exceptions.LocalRayletDiedError,
    exceptions.NodeDiedError,
    exceptions.ObjectLostError,
    exceptions.OutOfMemoryError,
    exceptions.WorkerCrashedError,
)
_ANSWER_SECONDS, _POLL_SECONDS, _TARGET_SECONDS = 5, 2, 120
_DECLARE = f"Start Ray on the GPU machine with --resources='{{\"{DECLARED_GPU}\": 1}}'."


@dataclass(frozen=True)
class _Flight:
    job: Job
    files: Any  # the bundle, in Ray's object store
    built: JobOutcome | None = None  # set while it is being validated


@contextmanager
def cluster_pool(
    address: str, jobs: Sequence[Job], capacity: int | None, timeout: float | None
) -> Iterator["ClusterPool"]:
    for job in jobs:
        refuse_contradiction(job.recipe)
    with _connected(address.strip()):
        if not _gpu_requests() and (needy := [job for job in jobs if _needs_gpu(job.recipe)]):
            raise MissingRequirementError(
                f"{needy[0].name} must be validated on a GPU, but no node declares an AMD GPU.",
                _DECLARE,
            )
        pool = ClusterPool(capacity, timeout)
        try:
            yield pool
        finally:
            pool.cancel()


class ClusterPool:
    attempts = 3

    def __init__(self, capacity: int | None, timeout: float | None) -> None:
        cores = int(ray.cluster_resources().get("CPU", 0))
        self.capacity = self.capacity_on_retry = capacity or max(1, cores)
        self._timeout = timeout
        self._has_gpu = bool(_gpu_requests())
        self._turns = itertools.count()
        self._targets: dict[str | None, str] = {}
        self._flights: dict[Any, _Flight] = {}

    def start(self, request: JobRequest) -> None:
        job, inputs = pack(request.job)
        job = dataclasses.replace(job, recipe=self._for_building(job.recipe))
        # A task that asks for more than any node has would wait for ever.
        most = max((node.get("memory", 0) for node in _nodes() if node.get("CPU")), default=0)
        build = _task(remote.build, num_returns=2, num_cpus=1, memory=int(min(JOB_BYTES, most)))
        outcome, files = build.remote(
            dataclasses.replace(request, job=job), inputs, self._timeout, __version__
        )
        self._flights[outcome] = _Flight(request.job, files)

    def next_outcome(self) -> tuple[Job, JobOutcome]:
        while True:
            task, is_ready = self._next_task()
            flight = self._flights.pop(task)
            try:
                if not is_ready:
                    raise _gpu_is_gone()
                if outcome := self._land(flight, ray.get(task)):
                    return flight.job, outcome
            except Exception as error:
                return flight.job, _failure(error)

    def cancel(self) -> None:
        for task in self._flights:
            ray.cancel(task, force=True)

    def _next_task(self) -> tuple[Any, bool]:
        """One that is ready, or a validation that would wait for ever."""
        while not (ready := ray.wait(list(self._flights), timeout=_POLL_SECONDS)[0]):
            task = next((task for task, flight in self._flights.items() if flight.built), None)
            if task is not None and not _gpu_requests():
                ray.cancel(task, force=True)
                return task, False
        return ready[0], True

    def _land(self, flight: _Flight, outcome: JobOutcome) -> JobOutcome | None:
        """None when the bundle goes on to a GPU node."""
        job = flight.job
        if flight.built:
            outcome = dataclasses.replace(outcome, is_reused=not flight.built.manifest, log=flight.built.log)
        elif outcome.has_passed and self._validates(job.recipe):
            files = flight.files if outcome.manifest else ray.put(pack_bundle(job.folder))
            options = {key: getattr(job.recipe, key) for key in keys_within(Scope.MACHINE)} | {
                "require_gpu": True,
                "compile_cache": None,
            }
            task = _task(remote.validate, **self._gpu_request(job.recipe.device)).remote(files, options)
            self._flights[task] = _Flight(job, files, outcome)
            return None
        if outcome.manifest:
            _bring_back(job, outcome.manifest, ray.get(flight.files))
        return outcome

    def _validates(self, recipe: Recipe) -> bool:
        return self._has_gpu and recipe.provider != "cpu"

    def _gpu_request(self, device: int = 0) -> dict[str, Any]:
        if not _gpu_requests():
            raise _gpu_is_gone()
        if not (requests := _gpu_requests(device)):
            raise BadInputError(f"No node of the cluster has a GPU {device}.", "Choose another --device.")
        return requests[next(self._turns) % len(requests)]

    def _for_building(self, recipe: Recipe) -> Recipe:
        """On the CPU, and for one target whichever node builds it."""
        if not self._validates(recipe):
            is_open = recipe.target == "auto" and not recipe.runtime
            return dataclasses.replace(
                recipe, provider="cpu", target=get_target(None).name if is_open else recipe.target
            )
        target = self._gpu_target(recipe.runtime) if recipe.target == "auto" else recipe.target
        return dataclasses.replace(
            recipe,
            target=target,
            provider="cpu",
            runtime=None,
            require_gpu=False,
            device=0,
            provider_options={},
        )

    def _gpu_target(self, runtime: str | None) -> str:
        if runtime not in self._targets:
            sliver = dict.fromkeys(self._gpu_request()["resources"], 0.001)
            task = _task(remote.target_of_node, num_cpus=0, resources=sliver).remote(runtime)
            try:
                answer = ray.get(task, timeout=_TARGET_SECONDS)
            except exceptions.RayError as error:
                raise MissingRequirementError(
                    f"The GPU node does not say which runtime it has: {_last_line(error)}.", "State --target."
                ) from error
            if isinstance(answer, JobOutcome) and answer.error:
                raise answer.error
            self._targets[runtime] = answer
        return self._targets[runtime]


@contextmanager
def _connected(address: str) -> Iterator[None]:
    """A program that is connected already stays so."""
    if ray.is_initialized():
        yield
        return
    _knock(address)
    verbose = logging.getLogger("convert").isEnabledFor(logging.INFO)
    try:
        ray.init(address, log_to_driver=verbose, logging_level=logging.INFO if verbose else logging.ERROR)
    except Exception as error:
        raise _unreachable(address, _last_line(error)) from error
    try:
        yield
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray itself keeps trying for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or parts.scheme not in ("", "ray"):
        raise BadInputError(f"Bad value {address!r} for --ray.", "Write HOST:PORT, ray://HOST:PORT or auto.")
    try:
        socket.create_connection((host, port), _ANSWER_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise _unreachable(address, getattr(error, "strerror", None) or brief(error)) from error


def _unreachable(address: str, why: str) -> MissingRequirementError:
    return MissingRequirementError(
        f"Cannot join the Ray cluster at {address}: {why}.",
        "Check it with ray status. From a machine that is not one of its nodes, use ray://HOST:10001.",
    )


def _task(function: Any, **options: Any) -> Any:
    """Ray does not retry: the batch counts the attempts itself."""
    return ray.remote(function).options(max_retries=0, **options)


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _gpu_requests(device: int = 0) -> list[dict[str, Any]]:
    """For each node with an AMD GPU, what a task asks for to get one."""
    requests = []
    for node in _nodes():
        names = [
            name for name in node if node[name] and (name == DECLARED_GPU or name.startswith(DETECTED_GPU))
        ]
        count = node.get("GPU", 0)  # 0 where Ray does not manage them
        if names and not 0 < count <= device:
            name = min(names, key=lambda each: each != DECLARED_GPU)
            share = min(1, node[name]) if name == DECLARED_GPU else 0.001
            # Ray shows a task only the GPUs that it asks for, and a device is counted among all of them.
            requests.append(
                {"num_cpus": 0, "num_gpus": count if device else min(1, count), "resources": {name: share}}
            )
    return requests


def _needs_gpu(recipe: Recipe) -> bool:
    return recipe.require_gpu or recipe.provider not in ("auto", "cpu")


def _gpu_is_gone() -> MissingRequirementError:
    return MissingRequirementError("The last node with an AMD GPU has left the cluster.", _DECLARE)


def _bring_back(job: Job, manifest: Manifest, files: Any) -> None:
    with staging_folder(job.folder) as staged:
        unpack({name: files[name] for name in manifest.files}, staged)
        if describe_files(staged) != manifest.files:
            raise ConversionError("The bundle that came back is not the one that was checked.", "Run again.")
        publish_bundle(staged, manifest, job.folder)


def _failure(error: Exception) -> JobOutcome:
    if isinstance(error, _LOSSES):
        lost = ConversionError(
            f"Ray lost the worker: {brief(error, 200)}", "Check the nodes' memory and logs."
        )
        return JobOutcome(error=lost, is_lost=True)
    if isinstance(error, exceptions.RayError):
        fix = "Install the same release of convert, with the same extras, on every node."
        return JobOutcome(
            error=MissingRequirementError(f"A node cannot run the job: {_last_line(error)}.", fix)
        )
    return JobOutcome(error=as_convert_error(error))


def _last_line(error: Exception) -> str:
    """Ray's messages hold whole tracebacks."""
    return brief(Exception((str(error).strip() or type(error).__name__).splitlines()[-1])).rstrip(".")
