"""Judges many cases, each in a forked process, so that a crash costs one case and an import is paid once."""

import contextlib
import io
import json
import multiprocessing
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from convert.errors import ConversionError
from convert.passes.simplify import simplifier, worker
from convert.targets.migraphx import waste
from tests.amd.oracle import Oracle
from tests.fuzz import judge
from tests.fuzz.builder import UnfitError
from tests.fuzz.cases import chained_case, pruned, random_case
from tests.fuzz.casts import casting_case
from tests.fuzz.merges import merging_case
from tests.fuzz.scales import scaling_case
from tests.fuzz.shrink import shrink
from tests.fuzz.webs import web_case

_FORK = multiprocessing.get_context("fork")
UNUSABLE = "unusable"
# Special kinds of graph: for each, what makes a case of a seed, and what that draws.
FAMILIES = {
    "merges": (merging_case, "parallel branches of linear steps, with equal sizes"),
    "casts": (casting_case, "rows of elementwise steps that change their type"),
    "webs": (web_case, "paths that part and meet again, with several outputs"),
    "scales": (scaling_case, "linear steps with very large and very small numbers"),
}


@dataclass(frozen=True)
class Campaign:
    folder: Path  # gets each failure, as NAME.onnx and NAME.npz
    audit: bool = False
    shrink: bool = True
    hard: list | None = None
    cost: bool = False  # apply the rewrites for cost to graphs of any size
    chain: list | None = None
    family: str | None = None  # one of FAMILIES


def exported(framework, folder, first, count):
    command = [sys.executable, "-m", "tests.fuzz.networks", framework, folder, str(first), str(count)]
    if count:
        subprocess.run(command, check=True, capture_output=True, cwd=Path(__file__).parents[2])
    return sorted(path.with_suffix(".onnx") for path in Path(folder).glob(f"{framework}-*.npz"))


def start_worker():
    global _oracle
    _oracle = Oracle()
    onnxruntime.set_default_logger_severity(4)
    judge.judge_optimize(random_case(0), _oracle)  # for its imports
    sys.modules["torch"] = None  # as in onnxsim's worker
    import onnxsim

    with contextlib.redirect_stdout(io.StringIO()):
        onnxsim.simplify(random_case(0).model)
    # The same worker code in a fork: starting an interpreter for it would take nine tenths of the time.
    simplifier.Simplifier.warm_up = lambda self: None
    simplifier.Simplifier.run = _simplify_in_a_fork


def judged(campaign, source):
    """`source` is a seed, or a file with its inputs beside it. Gives its name, verdict and operators."""
    waste.LEAST_ELEMENTS = 0 if campaign.cost else waste.LEAST_ELEMENTS
    name = source.stem if isinstance(source, Path) else f"graph-{source}"
    try:
        case = _in_a_fork(_case, source, campaign)
    except ChildProcessError:  # ONNX Runtime's own kernels crash on some attributes
        case = None
    if case is None:
        return name, judge.Verdict(UNUSABLE), []
    verdict = _verdict(campaign, case)
    if verdict.kind in judge.FAILURES and campaign.shrink:
        with contextlib.suppress(ChildProcessError):
            case = _in_a_fork(shrink, case, lambda each: _verdict(campaign, each).kind == verdict.kind)
        verdict = _verdict(campaign, case)
    if verdict.kind != judge.SOUND:
        onnx.save(case.model, campaign.folder / f"{name}{'-fp16' * case.fp16}.onnx")
        np.savez(campaign.folder / f"{name}{'-fp16' * case.fp16}.npz", **case.feed)
    return name, verdict, case.operators


def _case(source, campaign):
    with contextlib.suppress(UnfitError):
        if isinstance(source, Path):
            return _saved_case(source)
        if campaign.family:
            return FAMILIES[campaign.family][0](source)
        return chained_case(source, campaign.chain) if campaign.chain else random_case(source, campaign.hard)
    return None


def _saved_case(source):
    # A third of the networks are asked for in FP16, and a saved failure as its name says.
    is_network = source.stem.startswith(("torch-", "keras-")) and source.stem[6:].isdecimal()
    fp16 = int(source.stem[6:]) % 3 == 0 if is_network else source.stem.endswith("-fp16")
    return pruned(onnx.load(source), dict(np.load(source.with_suffix(".npz"))), fp16)


def _verdict(campaign, case):
    try:
        return _in_a_fork(judge.judge_audit if campaign.audit else judge.judge_optimize, case, _oracle)
    except ChildProcessError as error:
        return judge.Verdict(judge.CRASH, str(error))


def _in_a_fork(function, *arguments):
    receiver, sender = _FORK.Pipe(duplex=False)
    child = _FORK.Process(target=lambda: sender.send(function(*arguments)))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        child.join()
        raise ChildProcessError(f"the process ended with {child.exitcode}") from None
    finally:
        child.join()


def _simplify_in_a_fork(simplifier, model, result, largest_folded_kb, seconds):
    def work():
        sys.stdin = io.StringIO(json.dumps([str(model), str(result), largest_folded_kb]))
        sys.stdout = sys.stderr = io.StringIO()
        worker.main(simplifier.folder)

    try:
        _in_a_fork(work)
    except ChildProcessError as error:
        raise ConversionError(str(error)) from error
