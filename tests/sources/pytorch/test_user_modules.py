import argparse
import json
import zipfile

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision import models

import convert
from tests.models import normal, run_plainly

QUICK = {"simplify": False, "placement_gate": False}
NET = """
import dataclasses
import torch
from blocks import head

@dataclasses.dataclass
class Result:
    scores: torch.Tensor
    states: tuple
    note: str = "no tensor"

class Net(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.table, self.model = torch.nn.Embedding(9, 4), head(classes)

    def forward(self, tokens, unused=None, *, gain):
        hidden = self.table(tokens) * gain
        return Result(self.model(hidden.mean(1)), (hidden, hidden.tanh()))

def build(classes=2):
    return Net(classes)

def broken():
    return {}["width"]

def number():
    return 3
"""
INPUTS = ["gain:1", "tokens:2x5:int64"]


@pytest.fixture
def project(workdir):
    (workdir / "src").mkdir()
    (workdir / "src/net.py").write_text(NET)
    (workdir / "src/blocks.py").write_text("import torch\nhead = lambda n: torch.nn.Linear(4, n)")
    return workdir / "src"


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.dense, self.drop = torch.nn.Linear(4, 3), torch.nn.Dropout()

    def forward(self, x, shift):
        y = self.drop(self.dense(x)) + shift
        return y, y.sigmoid()


class WritesWhenLoaded:
    def __reduce__(self):
        return open, ("written.txt", "w")


def shapes(result, side):
    return {port["name"]: port["shape"] for port in result.manifest[side]}


def test_a_callable_from_a_recipe_in_another_folder(project):
    (project / "mine.toml").write_text(
        'source = "net.py:build"\n[arguments]\nclasses = 6\n'
        '[inputs]\ngain = [1]\ntokens = { shape = "2x5", dtype = "Int64" }'
    )
    result = convert.export("src/mine.toml", **QUICK)
    assert result.passed
    assert shapes(result, "outputs") == {"scores": [2, 6], "states.0": [2, 5, 4], "states.1": [2, 5, 4]}
    assert np.load(result.bundle / "inputs.npz")["tokens"].max() == 8


def test_a_callable_with_a_checkpoint_and_one_output(project):
    state = {"table.weight": torch.ones(9, 4), "model.weight": torch.ones(2, 4), "model.bias": torch.ones(2)}
    torch.save({f"module._orig_mod.{key}": value.half() for key, value in state.items()}, "best.pth")
    result = convert.export(
        "src/net.py:build", weights="best.pth", inputs=INPUTS, outputs=["scores"], **QUICK
    )
    feed = {"gain": np.float32([2]), "tokens": np.zeros((2, 5), np.int64)}
    assert [output.tolist() for output in run_plainly(result.model, feed)] == [[[9, 9], [9, 9]]]


def test_a_callable_in_an_installed_module(workdir):
    result = convert.export(
        "torch.nn:Linear", arguments={"in_features": 4, "out_features": 2}, inputs=[[3, 4]], **QUICK
    )
    assert (result.passed, shapes(result, "outputs")) == (True, {"output": [3, 2]})


@pytest.mark.parametrize(
    ("source", "options", "phrase"),
    [
        ("src/net.py:built", {}, "Did you mean build"),
        ("src/net.py:broken", {}, r"KeyError in net.py, line \d+: 'width'"),
        ("src/net.py:number", {}, "neither a PyTorch module nor a Keras model"),
        ("src/net.py:build", {}, "--input tokens:.* --input gain:"),
        ("src/net.py:build", {"inputs": ["gain:1", "tokens:2x5"]}, "does not accept"),
        ("src/net.py:build", {"inputs": INPUTS, "outputs": ["score"]}, "Did you mean scores"),
        ("no.such.module:build", {}, "no module no.such.module"),
    ],
)
def test_a_bad_callable(project, source, options, phrase):
    with pytest.raises(convert.BadInputError, match=phrase):
        convert.export(source, **options)


def save_program(path, module, **options):
    example = (torch.zeros(2, 4),), {"shift": torch.zeros(3)}
    torch.export.save(torch.export.export(module, *example, **options), path)


@pytest.mark.parametrize("kind", ["program", "dynamic program", "script", "trace", "pickle"])
def test_a_saved_model_gives_the_modules_own_results(workdir, kind):
    module, options = Small().eval(), {"inputs": ["x:2x4", "shift:3"]}
    path = workdir / ("small.pt2" if "program" in kind else "small.pt")
    if kind == "program":
        save_program(path, module)
        options = {}
    elif kind == "dynamic program":
        save_program(path, module, dynamic_shapes={"x": {0: torch.export.Dim("rows")}, "shift": None})
        options = {"batch": 2}
    elif kind == "pickle":
        options["trust_code"] = True
        torch.save({"model": torch.nn.DataParallel(module)}, path)
    else:
        (
            torch.jit.script(module)
            if kind == "script"
            else torch.jit.trace(module, (torch.zeros(2, 4), torch.zeros(3)))
        ).save(path)
    result = convert.export(path, **options, **QUICK)
    assert (result.passed, shapes(result, "outputs")) == (True, {"output_0": [2, 3], "output_1": [2, 3]})
    feed = {"x": normal(2, 4), "shift": normal(3)}
    want = module(*map(torch.tensor, feed.values()))[1].detach()
    np.testing.assert_allclose(run_plainly(result.model, feed)[1], want, atol=1e-6)


def with_member(path, suffix, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name.endswith(suffix) else content)


@pytest.mark.parametrize("kind", ["source", "weights", "program's inputs", "program's sizes"])
def test_a_file_that_would_run_code_is_refused(workdir, kind):
    torch.save(WritesWhenLoaded(), "full.pt")
    save_program("small.pt2", Small().eval(), dynamic_shapes={"x": {0: torch.export.Dim("n")}, "shift": None})
    if kind == "program's inputs":
        with_member(
            "small.pt2",
            ("sample_inputs/model.pt", "example_inputs.pt"),
            lambda _: (workdir / "full.pt").read_bytes(),
        )
    else:
        code = b"\"expr_str\": \"open('written.txt', 'w') and "
        with_member(
            "small.pt2",
            ("models/model.json", "program.json"),
            lambda text: text.replace(b'"expr_str": "', code),
        )
    source, options = {"source": ("full.pt", {}), "weights": ("resnet18", {"weights": "full.pt"})}.get(
        kind, ("small.pt2", {})
    )
    with pytest.raises(convert.BadInputError, match=r"would run code.*--trust-code"):
        convert.export(source, **options)
    assert not (workdir / "written.txt").exists()


REMOTE = """
import transformers

class Config(transformers.PretrainedConfig):
    model_type = "own"

class Model(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        import torch
        super().__init__(config)
        self.conv = torch.nn.Conv2d(3, 2, 3)
        self.post_init()

    def forward(self, pixel_values):
        return {"features": self.conv(pixel_values)}
"""


def test_the_hubs_own_code_runs_only_when_trusted(workdir, process, monkeypatch):
    (folder := workdir / "remote").mkdir()
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(
        json.dumps({"model_type": "own", "architectures": ["Model"], "auto_map": classes})
    )
    (folder / "own.py").write_text(REMOTE)
    save_file(
        {"conv.weight": torch.ones(2, 3, 3, 3), "conv.bias": torch.ones(2)}, folder / "model.safetensors"
    )
    (workdir / "own.toml").write_text('source = "hf:./remote"\n[preprocessing]\ncrop = 16')
    with pytest.raises(convert.BadInputError, match=r"would run code.*--trust-code"):
        convert.export("own.toml")
    monkeypatch.setenv("HF_MODULES_CACHE", str(workdir / "modules"))
    assert process("export", "own.toml", "--trust-code", "--no-simplify").code == 0


def test_a_checkpoint_as_the_source_says_what_is_missing(workdir):
    torch.save(Small().state_dict(), "best.pth")
    with pytest.raises(convert.BadInputError, match=r"no architecture.*--weights best.pth"):
        convert.export("best.pth")


def test_a_training_scripts_checkpoint_just_works(workdir):
    model = models.squeezenet1_1(num_classes=7).eval()
    extras = {"args": argparse.Namespace(lr=0.1), "best": np.float64(0.9), "history": np.zeros(3)}
    torch.save({"model_state_dict": torch.nn.DataParallel(model).state_dict(), **extras}, "best.pth")
    result = convert.export("squeezenet1_1", weights="best.pth", inputs=[1, 3, 64, 64], **QUICK)
    assert (result.passed, shapes(result, "outputs")) == (True, {"logits": [1, 7]})


def test_keys_that_do_not_match_are_listed(project):
    torch.save(
        {"table.weight": torch.ones(9, 5), "model.weight": torch.ones(2, 4), "old": torch.ones(1)}, "w.pt"
    )
    listed = (
        r"1 missing: model.bias; 1 not in the model: old; 1 of another shape: table.weight \(9x5, not 9x4\)"
    )
    with pytest.raises(convert.BadInputError, match=listed):
        convert.export("src/net.py:build", weights="w.pt", inputs=INPUTS)


def test_timm_with_its_own_weights_and_preprocessing(needs_hub, workdir):
    needs_hub("hf:timm/resnet18.a1_in1k")
    result = convert.export("timm:resnet18.a1_in1k", **QUICK)
    assert (result.passed, result.manifest["recipe"]["preprocessing"]["resize"]) == (True, 235)
    assert np.load(result.bundle / "reference.npz")["2/logits"].argmax() == 967, "ImageNet's espresso"


def test_timm_with_a_fine_tuned_head(workdir):
    torch.save({"state_dict": timm.create_model("test_resnet", num_classes=3).state_dict()}, "best.pth")
    result = convert.export("timm:test_resnet", weights="best.pth", **QUICK)
    assert shapes(result, "outputs") == {"logits": [1, 3]}
    assert convert.export("timm:test_resnet", weights="random", **QUICK).passed
