import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import convert
from convert.data.synthetic import synthetic_samples
from convert.graph.input_spec import InputSpec
from convert.passes.fp16 import ranges
from convert.pipeline import exporting
from convert.results.manifest import Weights
from convert.sources.pytorch.exportable import Exportable
from convert.sources.source import Provenance
from tests.models import run_plainly

SMALL = {"weights": "random", "inputs": ["input:1x3x64x64"]}


def ports(model):
    return [onnx.helper.printable_type(value.type) for value in (*model.graph.input, *model.graph.output)]


def test_the_headline_command(needs_hub, process):
    needs_hub("hf:timm/resnet50.a1_in1k")
    outcome = process("export", "resnet50", "--fp16", "--provider", "cpu")
    assert outcome.code == 0, outcome.err
    stages = [line.split()[0] for line in outcome.err.splitlines()]
    assert stages == ["load", "export", "simplify", "rewrite", "pin", "fp16", "audit", "parity"], (
        "and no library's noise"
    )
    for phrase in (
        "predicted",
        "emulated on the CPU, not run on an AMD GPU",
        "top-1 agreement 100%",
        "PASSED",
    ):
        assert phrase in outcome.out

    bundle = Path("artifacts/resnet50-fp16")
    model = onnx.load(bundle / "model.onnx")
    assert ([entry.version for entry in model.opset_import], model.ir_version) == ([17], 8)
    assert ports(model) == ["FLOAT, 1x3x224x224", "FLOAT, 1x1000"]
    assert (bundle / "model.onnx").stat().st_size == pytest.approx(2 * 25_557_032, rel=0.01)
    reference = np.load(bundle / "reference.npz")
    classes = [
        run_plainly(model, {"input": photo})[0].argmax()
        for photo in np.load(bundle / "inputs.npz")["input"][:4]
    ]
    assert classes == [reference[f"{index}/logits"].argmax() for index in range(4)]
    assert (classes[1] in range(281, 286), classes[2]) == (True, 967), "ImageNet's cats, and its espresso"


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_each_exporter_honours_the_request_repeatably_and_leaves_no_paths(process, workdir, exporter):
    options = {"weights": "random", "inputs": ["image:2x3x64x64"], "exporter": exporter, "simplify": False}
    result = convert.export("squeezenet1_1", **options)
    assert (result.passed, result.manifest["exporter"]) == (True, exporter)
    assert str(result.bundle) == "artifacts/squeezenet1_1-fp32-b2-random"
    content = result.model.read_bytes()
    model = onnx.load_from_string(content)
    assert ([(entry.domain, entry.version) for entry in model.opset_import], model.ir_version) == (
        [("", 17)],
        8,
    )
    assert ports(model) == ["FLOAT, 2x3x64x64", "FLOAT, 2x1000"]
    for trace in (sys.prefix, str(workdir), "site-packages", '.py"'):
        assert trace.encode() not in content

    arguments = ["--weights", "random", "--input", "image:2x3x64x64", "--exporter", exporter, "--no-simplify"]
    assert process("export", "squeezenet1_1", *arguments, "-o", "again").code == 0
    assert (workdir / "again/model.onnx").read_bytes() == content


def test_random_weights_are_marked_in_every_report(command, workdir):
    exported = command(
        "export", "squeezenet1_1", "--weights", "random", "--input", "input:1x3x64x64", "--fp16", "-o", "out"
    )
    replayed, again = (
        command("validate", "out"),
        command("optimize", "out/model.onnx", "--no-simplify", "--json"),
    )
    assert (exported.code, replayed.code, again.code) == (0, 0, 0)
    for report in (exported.out, replayed.out, (workdir / "out/report.html").read_text()):
        assert "must not be deployed" in report
    assert again.json["weights"]["random"] is True


def test_a_segmentation_model_by_name(workdir):
    result = convert.export("lraspp_mobilenet_v3_large", **SMALL, simplify=False)
    assert result.parity.passed
    assert result.manifest["outputs"] == [{"name": "out", "dtype": "float32", "shape": [1, 21, 64, 64]}]
    assert result.parity.outputs[0].measure == "pixels"


def test_an_opset_past_torchscripts_goes_to_dynamo(workdir):
    result = convert.export("squeezenet1_1", **SMALL, opset=21, simplify=False)
    assert (result.passed, result.opset, result.manifest["exporter"]) == (True, 21, "dynamo")


@pytest.fixture
def export_module(workdir, monkeypatch):
    """The real exporters on a module of the test's own, which no shipped source offers."""

    def export(module, **options):
        inputs = [InputSpec("x", (2, 4), "float32")]
        model, samples = Exportable(module, inputs, by_keyword=False), synthetic_samples(inputs, {})
        source = model.as_source(samples, Provenance(Weights("the test's")), task="features", origins=())
        monkeypatch.setattr(exporting, "open_source", lambda *_: source)
        return convert.export("module", simplify=False, placement_gate=False, **options)

    return export


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_the_run_that_checks_the_export_also_finds_its_overflow(export_module, monkeypatch):
    scans, events, scan = [], [], ranges.scan
    monkeypatch.setattr(ranges, "scan", lambda *arguments: scans.append(events[-1]) or scan(*arguments))
    module = Function(lambda x: (x * x + x * x + x * x + x * x).exp().log())
    result = export_module(module, fp16=True, progress=lambda stage: events.append(stage.name))
    assert (result.passed, scans) == (True, ["export"])
    assert max(peak for _, peak, _ in result.manifest["fp16"]["peaks"]) > 65504
    assert all(is_kept for _, peak, is_kept in result.manifest["fp16"]["peaks"] if peak > 65504)


def test_the_other_exporter_is_tried_when_one_fails(export_module):
    result = export_module(Function(torch.asinh))
    assert (result.passed, result.opset, result.manifest["exporter"]) == (True, 17, "dynamo")
    assert "torchscript exporter was skipped" in result.manifest["notes"][0]


def test_the_other_exporter_is_tried_when_one_is_wrong(export_module):
    result = export_module(Function(lambda x: x.sin() if torch.jit.is_tracing() else x.cos()))
    assert (result.passed, result.manifest["exporter"]) == (True, "dynamo")


def test_dynamo_does_not_lose_an_epsilon(export_module):
    result = export_module(Function(lambda x: x / (x.norm(dim=1, keepdim=True) + 1e-12)), exporter="dynamo")
    assert result.passed
    assert not np.isnan(run_plainly(result.model, {"x": np.zeros((2, 4), np.float32)})).any()


@pytest.mark.parametrize("mask_of", [lambda x: x > 0.3, lambda x: x[:, 0] > 0], ids=["elements", "rows"])
def test_an_assignment_through_a_mask_stays_on_the_gpu(export_module, mask_of):
    def filled(x):
        y = x.sin()
        y[mask_of(x)] = 7
        return y

    result = export_module(Function(filled), exporter="dynamo")
    x = np.float32([[1, 0, 0.5, -1], [-1, 2, 0, 0]])
    expected = filled(torch.tensor(x)).numpy()
    assert result.passed
    np.testing.assert_allclose(run_plainly(result.model, {"x": x})[0], expected, rtol=1e-6)


def test_when_both_fail_both_reasons_are_given(export_module):
    with pytest.raises(convert.ConversionError, match=r"torchscript: .*; dynamo: "):
        export_module(Function(lambda x: torch.linalg.eigvalsh(x @ x.T)))


def test_an_exporters_fault_is_laid_at_its_module(export_module):
    torch.manual_seed(0)
    wrong = Function(lambda x: x.sigmoid() if torch.jit.is_tracing() else x.tanh())
    result = export_module(
        torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), wrong, torch.nn.Linear(4, 3)),
        exporter="torchscript",
        fp16=True,
    )
    diagnosis = result.parity.diagnosis
    assert (result.passed, diagnosis.stage, diagnosis.divergence.op) == (False, "export", "Sigmoid")
    assert result.manifest["fp16"]["search_rounds"] == 0


def test_what_dynamo_writes_is_rewritten_before_it_is_lowered(export_module):
    fold = torch.nn.Fold((3, 3), 2)
    result = export_module(Function(lambda x: fold(torch.cat([x, x.sin()])[None])), exporter="dynamo")
    assert (result.passed, result.opset) == (True, 17)
    assert [(node["op"], node["reason"]) for node in result.manifest["rewrites"]["nodes"]] == [
        ("Col2Im", "needs-newer-opset"),
        ("Pad", "gpu-compile-may-fail"),  # in Col2Im's other form, which has one channel here
    ]


def test_a_near_tie_is_judged_by_the_frameworks_own_choice(export_module):
    def best_column(x):
        # The traced graph prefers the last column by a hair, and PyTorch the first.
        hair = torch.tensor([0.0, 0, 0, 1e-6] if torch.jit.is_tracing() else [1e-6, 0, 0, 0])
        return x.gather(1, (x * 0 + 1 + hair).topk(1).indices)

    result = export_module(Function(best_column), exporter="torchscript", task="features")
    assert result.passed
    assert [tie.same_share for tie in result.parity.near_ties] == [0]
