"""Runs a batch's jobs on a pool: what starts when, and what is tried again."""

import dataclasses
import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from convert.batching.jobs import Job
from convert.batching.messages import JobOutcome, JobRequest
from convert.batching.sizing import default_jobs, usable_cores
from convert.batching.slots import LocalPool
from convert.bundle.layout import failed_folder
from convert.bundle.reading import Bundle
from convert.bundle.writing import check_destination
from convert.checks.verdict import failed_checks
from convert.errors import BadInputError, as_convert_error, require
from convert.results.batch import BatchResult, JobResult
from convert.results.conversion import ConversionResult, conversion_result
from convert.results.manifest import Manifest

# Gets the names of the running jobs, and the job that has just ended, if one has.
Watch = Callable[[list[str], JobResult | None], None]

_MOST_SECONDS = 10**6
_logger = logging.getLogger("convert")


class Pool(Protocol):
    capacity: int
    capacity_on_retry: int
    attempts: int

    def start(self, request: JobRequest) -> None: ...

    def next_outcome(self) -> tuple[Job, JobOutcome]: ...


@dataclass(frozen=True)
class Workers:
    jobs: int | None = None
    ray: str | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and (type(self.jobs) is not int or self.jobs < 1):
            raise BadInputError(
                f"Bad value {self.jobs!r} for --jobs.", "It must be a whole number, 1 or more."
            )
        if self.timeout is not None and not (
            isinstance(self.timeout, int | float) and 0 < self.timeout <= _MOST_SECONDS
        ):
            raise BadInputError(
                f"Bad value {self.timeout!r} for --job-timeout.",
                f"It must be a number of seconds above 0, and up to {_MOST_SECONDS:,}.",
            )


def run_batch(jobs: Sequence[Job], workers: Workers, watch: Watch) -> BatchResult:
    results: dict[Job, JobResult] = {}
    for job in (job for job in jobs if job.problem):
        results[job] = JobResult(job.name, job.source, error=job.problem)
        watch([], results[job])
    if waiting := [job for job in jobs if not job.problem]:
        with _pool(workers, waiting) as pool:
            for attempt in range(1, pool.attempts + 1):
                for job, result, running in _round(pool, waiting, attempt, watch):
                    results[job] = result
                    watch(running, result)
                waiting = [job for job in waiting if job not in results]
    return BatchResult([results[job] for job in jobs])


@contextmanager
def _pool(workers: Workers, jobs: Sequence[Job]) -> Iterator[Pool]:
    if workers.ray is not None:
        require("ray", "ray")
        from convert.batching.cluster import cluster_pool

        with cluster_pool(workers.ray, jobs, workers.jobs, workers.timeout) as cluster:
            yield cluster
        return
    capacity = min(workers.jobs or default_jobs(), len(jobs))
    with LocalPool(capacity, max(1, usable_cores() // capacity), workers.timeout) as local:
        yield local


def _round(
    pool: Pool, jobs: Sequence[Job], attempt: int, watch: Watch
) -> Iterator[tuple[Job, JobResult, list[str]]]:
    """Leaves out the jobs whose worker was lost, unless this is their last attempt."""
    capacity = pool.capacity if attempt == 1 else pool.capacity_on_retry
    waiting = list(jobs)
    running: dict[Job, float] = {}  # with the time of its start

    def names() -> list[str]:
        return [job.name for job in running]

    while waiting or running:
        outcome = None
        if waiting and len(running) < capacity:
            # A job whose export is under way waits, if another can go first, to find it in the cache.
            under_way = {job.export for job in running}
            job = waiting.pop(
                next((at for at, each in enumerate(waiting) if each.export not in under_way), 0)
            )
            running[job] = time.monotonic()
            if (outcome := _start(pool, job)) is None:
                watch(names(), None)
                continue
        else:
            job, outcome = pool.next_outcome()
        seconds = round(time.monotonic() - running.pop(job), 2)
        if outcome.log.strip():
            _logger.info("%s:\n%s", job.name, outcome.log.strip())
        if not outcome.is_lost or attempt == pool.attempts:
            yield job, dataclasses.replace(_result(job, outcome), seconds=seconds, attempts=attempt), names()


def _start(pool: Pool, job: Job) -> JobOutcome | None:
    try:
        check_destination(job.folder)
        existing = Bundle(job.folder).fingerprint if job.recipe.cache else None
        pool.start(JobRequest(job, Path.cwd(), existing, _logger.isEnabledFor(logging.INFO)))
    except Exception as error:
        return JobOutcome(error=as_convert_error(error))
    return None


def _result(job: Job, outcome: JobOutcome) -> JobResult:
    if outcome.error:
        return JobResult(job.name, job.source, error=outcome.error)
    try:
        conversion = _conversion(job.folder, outcome.manifest)
    except Exception as error:
        return JobResult(job.name, job.source, error=as_convert_error(error))
    return JobResult(job.name, job.source, conversion, up_to_date=outcome.is_reused or not outcome.manifest)


def _conversion(folder: Path, built: Manifest | None) -> ConversionResult:
    manifest = built or Bundle(folder).manifest
    # A validation that has failed since still counts: building the same bundle again would only hide it.
    judged = dataclasses.replace(manifest, passed=manifest.passed and not failed_checks(manifest))
    return conversion_result(
        json.loads(json.dumps(judged.to_json())), folder if manifest.passed else failed_folder(folder)
    )
