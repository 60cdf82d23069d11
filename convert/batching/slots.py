"""Workers on this machine."""

import dataclasses
import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from typing import IO

from convert.batching.jobs import Job
from convert.batching.messages import JobOutcome, JobRequest
from convert.errors import ConversionError
from convert.system.processes import started

_LOG_BYTES = 1 << 20


class Slot(ExitStack):
    """One job at a time. Its worker is started when needed, and again after it was lost or stopped."""

    def __init__(self, threads: int | None, timeout: float | None) -> None:
        super().__init__()
        self.threads, self.timeout = threads, timeout
        self.deadline: float | None = None
        self._worker: tuple[Connection, IO[bytes]] | None = None

    @property
    def connection(self) -> Connection:
        assert self._worker is not None
        return self._worker[0]

    def start(self, request: JobRequest) -> None:
        if self._worker and self.connection.poll():  # it has died while idle
            self.close()
        self._worker = self._worker or self._launch()
        self._worker[1].truncate(0)
        self.deadline = self.timeout and time.monotonic() + self.timeout
        with suppress(ConnectionError):  # `outcome` reports it
            self.connection.send(request)

    def outcome(self) -> JobOutcome:
        """Waits for the job's end, or for its deadline."""
        assert self._worker is not None
        connection, log = self._worker
        answer = None
        try:
            if connection.poll(_until(self.deadline)):
                outcome = answer = connection.recv()
            else:
                cause = f"The job did not finish in {self.timeout:g} s."
                outcome = JobOutcome(error=ConversionError(cause, "Raise --job-timeout."))
        except (EOFError, OSError):
            outcome = JobOutcome(
                error=ConversionError("The worker died.", "--verbose may say why."), is_lost=True
            )
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        text = log.read().decode(errors="replace")
        if answer is None:
            self.close()
        return dataclasses.replace(outcome, log=text)

    def _launch(self) -> tuple[Connection, IO[bytes]]:
        self.callback(setattr, self, "_worker", None)
        ours, theirs = multiprocessing.Pipe()
        self.enter_context(ours)
        log = self.enter_context(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        command = [sys.executable, "-P", "-u", "-m", "convert.batching.worker", str(theirs.fileno())]
        share = {"OMP_NUM_THREADS": str(self.threads)} if self.threads else {}
        with theirs:
            self.enter_context(
                started(
                    command, stdout=log, stderr=log, pass_fds=[theirs.fileno()], env=share | dict(os.environ)
                )
            )
            ours.send([os.path.abspath(entry) for entry in sys.path])  # noqa: PTH100
        return ours, log


class LocalPool(ExitStack):
    attempts = 2
    # A killed job has most likely run out of memory, so it is tried again alone.
    capacity_on_retry = 1

    def __init__(self, capacity: int, threads: int | None, timeout: float | None) -> None:
        super().__init__()
        self.capacity = capacity
        self._idle = [self.enter_context(Slot(threads, timeout)) for _ in range(capacity)]
        self._busy: dict[Slot, Job] = {}

    def start(self, request: JobRequest) -> None:
        self._idle[-1].start(request)
        self._busy[self._idle.pop()] = request.job

    def next_outcome(self) -> tuple[Job, JobOutcome]:
        oldest = next(iter(self._busy))
        ready = wait([slot.connection for slot in self._busy], _until(oldest.deadline))
        slot = next((each for each in self._busy if each.connection in ready), oldest)
        self._idle.append(slot)
        return self._busy.pop(slot), slot.outcome()


def _until(deadline: float | None) -> float | None:
    return deadline and max(0.0, deadline - time.monotonic())
