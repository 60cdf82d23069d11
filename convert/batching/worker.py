"""A worker: PYTHON -P -m convert.batching.worker DESCRIPTOR

It imports a framework once, and forks for each job. So no job waits for the import, and none leaves
a crash, a leak or a patched library to the next.
"""

import gc
import importlib
import logging
import os
import pickle
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, NoReturn

from convert.batching.messages import JobOutcome, JobRequest
from convert.commands.export import carry_out
from convert.errors import ConversionError, as_convert_error
from convert.pipeline.plan import Plan, plan_for
from convert.results.manifest import Manifest
from convert.sources.opening import modules_of
from convert.system.processes import die_with_parent, how_it_ended, tune_process

_PIPELINE = ("convert.pipeline.build", "onnxruntime")


def serve(connection: Connection) -> None:
    sys.path[:] = connection.recv()
    with suppress(EOFError):
        while True:
            connection.send(_fulfil(connection.recv(), connection))


def _fulfil(request: JobRequest, connection: Connection) -> JobOutcome:
    if request.verbose:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("convert").setLevel(logging.INFO)
    try:
        os.chdir(request.folder)
        plan = plan_for(request.job.recipe, is_onnx=request.job.is_onnx)
        if request.existing and plan.gives(request.existing):
            return JobOutcome()
        _import_for(plan)
        with tempfile.TemporaryFile() as answer:
            parent = os.getpid()
            if not (child := os.fork()):
                connection.close()
                die_with_parent(parent)
                _build(plan, answer)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            answer.seek(0)
            return _crash(code) if code or not (written := answer.read()) else pickle.loads(written)
    except Exception as error:
        return _failure(error)


def _import_for(plan: Plan) -> None:
    is_exported = plan.keys.is_onnx or plan.keys.has_export
    for module in (*_PIPELINE, *(() if is_exported else modules_of(plan.recipe.source_spec))):
        with suppress(Exception):  # the job says what is missing
            importlib.import_module(module)
    gc.freeze()  # a collection in the job would touch, and so copy, every page


def _build(plan: Plan, answer: IO[bytes]) -> NoReturn:
    code = 1
    try:
        try:
            outcome = JobOutcome(Manifest.from_json(carry_out(plan).manifest))
        except Exception as error:
            outcome = _failure(error)
        pickle.dump(outcome, answer)
        answer.flush()
        code = 0
    finally:
        os._exit(code)


def _failure(error: Exception) -> JobOutcome:
    traceback.print_exception(error)
    return JobOutcome(error=as_convert_error(error))


def _crash(code: int) -> JobOutcome:
    is_killed = code == -signal.SIGKILL
    fix = "That is how the system ends a process when memory runs out: use fewer --jobs, or a larger machine."
    error = ConversionError(
        f"The job crashed: {how_it_ended(code)}.", fix if is_killed else "Run it alone, with --verbose."
    )
    return JobOutcome(error=error, is_lost=is_killed)


if __name__ == "__main__":
    tune_process()
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    serve(Connection(descriptor))
