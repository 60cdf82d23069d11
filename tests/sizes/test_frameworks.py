"""Buckets and an open batch, from PyTorch, transformers and Keras."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import convert
from tests.amd.real_migraphx import computing_python
from tests.models import build, normal, optimize
from tests.serving.tiny_models import bert, new_picture

NET = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(4, 6)

    def forward(self, x, gain):
        y = self.layer(x) * gain
        return {}
"""
INPUTS = ["x:1x4", "gain:6"]


def exported(result="y", **options):
    Path("net.py").write_text(NET.format(result))
    return convert.export("net.py:Net", inputs=INPUTS, simplify=False, **options)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_only_the_batch_stays_open(workdir, exporter):
    result = exported("y.reshape(x.shape[0], 2, 3)", dynamic_batch=True, exporter=exporter)
    ports = [it["shape"] for it in (*result.manifest["inputs"], *result.manifest["outputs"])]
    assert (result.passed, result.manifest["bundle_format"], result.bundle.name) == (True, 1, "net-fp32")
    assert ports == [["batch", 4], [6], ["batch", 2, 3]]
    assert [it["name"] for it in result.parity.further.samples] == ["batch of 1", "batch of 5"]
    served, x, gain = convert.load(result.bundle), normal(7, 4), normal(6)
    rows = [served.run({"x": row[None], "gain": gain})["output"][0] for row in x]
    np.testing.assert_allclose(served.run({"x": x, "gain": gain})["output"], rows, atol=1e-6)


def test_an_open_batch_on_the_real_migraphx(workdir):
    replay = convert.validate(
        exported(dynamic_batch=True).bundle, runtime=computing_python(), require_gpu=True
    )
    assert (replay.passed, replay.parity.further.basis) == (True, "observed")


def test_a_batch_that_the_trace_has_fixed_fails(workdir):
    result = exported("y.reshape(len(x), -1)", dynamic_batch=True, exporter="torchscript")
    assert not result.passed and "x.shape[0]" in result.parity.diagnosis.fix
    assert not convert.validate(result.bundle).passed


@pytest.mark.parametrize("result", ["y - y.mean(0)", "y.cumsum(0)", "y.flip(0).cumsum(0).flip(0)"])
def test_rows_that_leak_fail(workdir, result):
    made = exported(result, dynamic_batch=True, placement_gate=False)
    assert not made.passed and made.parity.passed and made.manifest["sizes"]["checks"][0]["changes"]


def test_batch_leaves_an_input_without_one_alone(workdir):
    Path("net.py").write_text(NET.format("y"))
    Path("own.toml").write_text(f'source = "net.py:Net"\ninputs = {INPUTS}\nsimplify = false')
    assert [it["shape"] for it in convert.export("own.toml", batch=3).manifest["inputs"]] == [[3, 4], [6]]
    model = build("g (float[N,4] x, float[4] gain) => (float[N,4] y) { y = Mul(x, gain) }")
    assert [it["shape"] for it in optimize(workdir, model, batch=3).manifest["inputs"]] == [[3, 4], [4]]


def test_texts_of_any_length_get_the_librarys_answer(workdir):
    source = bert("bert", "BertForSequenceClassification")
    result = convert.export(source, buckets=["batch=1,2", "length=6,16"], simplify=False)
    texts = ["rain", "the film is slow at night , and the river is wet", "the train", "it fell", "a bridge"]
    tokenizer = transformers.AutoTokenizer.from_pretrained("bert")
    library = transformers.AutoModelForSequenceClassification.from_pretrained("bert")
    with torch.no_grad():
        want = [library(**tokenizer(text, return_tensors="pt")).logits.numpy() for text in texts]
    served = convert.load(result.bundle)
    assert result.passed
    np.testing.assert_allclose([it.outputs["logits"] for it in served.predict(texts)], want, atol=1e-4)
    with pytest.raises(convert.BadInputError, match="has 22 tokens, and the bundle takes up to 16"):
        served.predict("rain " * 20)


@pytest.mark.slow
def test_a_keras_model_takes_each_picture_at_the_nearest_size(workdir):
    Path("net.py").write_text(
        "import keras\n"
        "def build():\n"
        "    keras.utils.set_random_seed(0)\n"
        "    return keras.Sequential([keras.Input((None, None, 3), name='x'), keras.layers.Conv2D(2, 3)])"
    )
    options = {"inputs": [1, 16, 16, 3], "buckets": ["width=16,32"], "dynamic_batch": True, "simplify": False}
    result = convert.export("net.py:build", **options)
    answers = convert.load(result.bundle).predict([new_picture((40, 40)), new_picture((90, 40))])
    assert result.passed
    assert [next(iter(it.outputs.values())).shape for it in answers] == [(1, 14, 14, 2), (1, 14, 30, 2)]
