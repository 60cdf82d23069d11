"""The runner, and what docs/architecture.md says of adding a stage, a precision and a task."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import convert
from convert.data.samples import Sample
from convert.graph.store import store_model
from convert.parity.measure import Reference, measure
from convert.parity.traits import Traits
from convert.pipeline.stage import Entries, Stage, StageResult
from convert.pipeline.stages import STAGES
from convert.precision import PRECISIONS, Precision
from convert.runtime.evaluate import evaluate
from convert.tasks.task import Classes, Task
from tests.models import build, optimize, small_cnn


@pytest.fixture
def add_stage():
    def add(edit, **fields):
        def run(model, context):
            edit((copy := model.copy()).proto)
            return StageResult(copy, ["edited"], Entries(notes=["A note."]))

        STAGES.insert(0, lambda plan: Stage("mine", run, fix="Leave it out.", **fields))

    before = list(STAGES)
    yield add
    STAGES[:] = before


def test_a_new_stage_is_timed_reported_and_cached(workdir, add_stage):
    runs = []
    add_stage(runs.append, settings=[1])
    first, second = (optimize(workdir, small_cnn(), name=name).manifest for name in "ab")
    assert [(each["stages"][1]["name"], each["stages"][1]["cached"]) for each in (first, second)] == [
        ("mine", False),
        ("mine", True),
    ]
    assert (len(runs), second["notes"], second["stages"][1]["changes"]) == (1, ["A note."], ["edited"])


def test_a_stage_that_breaks_its_postcondition_stops_the_run(workdir, add_stage):
    add_stage(lambda proto: setattr(proto.opset_import[0], "version", 13))
    with pytest.raises(
        convert.ConversionError, match=r"The mine stage failed: it changed the opset.*Leave it out"
    ):
        optimize(workdir, small_cnn())


def test_a_stage_that_breaks_parity_is_named(workdir, add_stage):
    add_stage(lambda proto: setattr(proto.graph.node[1], "op_type", "Tanh"))
    diagnosis = optimize(workdir, small_cnn()).parity.diagnosis
    assert (diagnosis.stage, diagnosis.divergence.op, diagnosis.fix) == ("mine", "Tanh", "Leave it out.")


def test_a_new_precision_is_emulated(workdir, monkeypatch):
    monkeypatch.setitem(PRECISIONS, "bf16", Precision("bf16", "BFLOAT16", 0.1))
    text = "g (float[2] x) => (float[2] y) { h = Cast<to=16>(x)  s = Mul(h, h)  y = Cast<to=1>(s) }"
    sample = Sample("s", "user", {"x": np.float32([1.01, 300])})
    (outputs,) = evaluate(store_model(build(text), workdir), [sample])
    assert outputs["y"].tolist() == [1.015625, 90112]


def test_a_new_task_brings_its_own_measure(monkeypatch):
    columns = Task(lambda name, outputs: Classes(0, "columns"))
    monkeypatch.setitem(sys.modules, "convert.tasks.columns", SimpleNamespace(TASK=columns))
    reference = Reference(
        [Sample("s", "user", {})], [{"y": np.float32([[1, 0], [0, 1]])}], Traits(), "columns"
    )
    (output,) = measure([{"y": np.float32([[2, 3], [1, 1]])}], reference, lambda name: 1e-4)
    assert (output.measure, output.agreement) == ("columns", 0.5)
