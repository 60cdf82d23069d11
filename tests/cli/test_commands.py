import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import convert
from convert.system.processes import started
from tests.models import build, save, small_cnn
from tests.watching import read_until

FALLS_BACK = "g (float[2,4] x) => (float[2,4] y) { y = Shrink(x) }"
TARGET = ["--target", "ort-1.27-migraphx", "--no-simplify"]


def test_json_is_the_manifest_with_a_path_that_opens(process):
    outcome = process("optimize", save(small_cnn(), "net.onnx"), "--fp16", "--json", "--verbose", *TARGET)
    manifest = outcome.json
    assert outcome.code == 0
    assert (
        manifest.items()
        >= {
            "schema": 1,
            "model": "artifacts/net-fp16/model.onnx",
            "passed": True,
            "opset": 17,
            "precision": "fp16",
        }.items()
    )
    assert manifest["parity"].items() >= {"passed": True, "provider": "cpu", "fp16_emulated": True}.items()
    assert (
        manifest["audit"].items()
        >= {"target": "ort-1.27-migraphx", "basis": "predicted", "outcome": "gpu"}.items()
    )
    assert len(manifest["audit"]["nodes"]) == len(onnx.load(manifest["model"]).graph.node)
    stored = json.loads(Path("artifacts/net-fp16/manifest.json").read_text())
    assert stored == manifest | {"model": "model.onnx", "audit": manifest["audit"] | {"model": "model.onnx"}}


@pytest.mark.parametrize(
    ("options", "code"), [([], 1), (["--allow-cpu", "Shrink"], 0), (["--no-placement-gate"], 0)]
)
def test_cpu_fallback_fails_unless_it_is_allowed(command, options, code):
    outcome = command(
        "optimize", save(build(FALLS_BACK), "net.onnx"), "--json", "--no-rewrite", *TARGET, *options
    )
    assert (outcome.code, outcome.json["passed"], outcome.json["audit"]["outcome"]) == (code, not code, "cpu")
    assert Path(outcome.json["model"]).is_file()
    assert outcome.json["model"] == f"artifacts/net-fp32-b2{'.failed' if code else ''}/model.onnx"
    assert ("FAILED  placement" in outcome.err) == bool(code)


def test_validate_prints_the_cause_and_exits_1(command):
    reference, model = save(small_cnn(), "a.onnx"), save(small_cnn("Elu"), "b.onnx")
    assert command("validate", reference, "--against", reference).code == 0
    outcome = command("validate", save(small_cnn("Tanh"), model), "--against", reference)
    assert outcome.code == 1
    assert "from node node_active (Tanh)" in outcome.out
    assert command("validate", model, "--against", reference, "--json").json["parity"]["passed"] is False


def test_users_text_stays_text_in_every_report(command, workdir):
    name = "<script>alert(1)</script>[bold]\x1b[2J\nPASSED"
    model = small_cnn()
    model.graph.output[0].name = model.graph.node[-1].output[0] = model.graph.node[1].name = name
    outcome = command("optimize", save(model, "<b>.onnx"), "--keep-fp32", "Relu", "-o", "out", *TARGET)
    page = (workdir / "out/report.html").read_text()
    assert r"<script>alert(1)</script>[bold]\x1b[2J\nPASSED" in outcome.out
    assert "\x1b" not in outcome.out + outcome.err + page
    assert "<script>" not in page and "<b>" not in page
    assert page.count("&lt;script&gt;") >= 3


def test_list_shows_recipes_targets_and_a_broken_local_recipe(command, workdir):
    (workdir / "recipes").mkdir()
    (workdir / "recipes/broken.toml").write_text("=")
    text = command("list").out
    for phrase in ("convnext_small", "hf:timm/resnet50.a1_in1k", "rocm-6.4", "(default)", "unusable"):
        assert phrase in text
    entries = [json.loads(line) for line in command("list", "--models", "--json").out.splitlines()]
    assert {"kind": "model", "name": "fcn_resnet50", "description": "segmentation"} in entries


@pytest.mark.parametrize("program", ["convert", "onnx-convert"])
def test_the_programs_are_installed(program):
    version = subprocess.check_output([Path(sys.executable).with_name(program), "--version"], text=True)
    assert version == f"convert, version {convert.__version__}\n"


def test_help_imports_nothing_heavy():
    script = "import sys, convert.cli.main; print({'numpy', 'onnx', 'rich', 'torch'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_api_returns_its_typed_results(workdir):
    from convert.placement.predict import predict  # noqa: F401  (the subpackage must not replace the function)

    stages = []
    result = convert.optimize(
        save(small_cnn(), "net.onnx"),
        simplify=False,
        progress=lambda stage: stages.append((stage.name, stage.seconds is None)),
    )
    assert isinstance(result, convert.ConversionResult) and isinstance(result.parity, convert.ParityResult)
    assert stages[:3] == [("load", True), ("load", False), ("rewrite", True)]
    assert convert.audit(result.model) == result.audit
    assert isinstance(result.audit, convert.AuditResult)
    assert isinstance(convert.validate(result.bundle), convert.ValidationResult)
    with pytest.raises(convert.BadInputError, match="Did you mean opset"):
        convert.optimize("net.onnx", opsett=13)


def test_a_terminal_shows_the_stage_that_is_running(workdir):
    (workdir / "net.py").write_text("import time\ntime.sleep(600)")
    screen, terminal = pty.openpty()
    line = [sys.executable, "-m", "convert", "export", "net.py:build"]
    with started(line, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        read_until(screen, "load")


def test_a_run_queues_no_telemetry(process, workdir):
    """ONNX Runtime would keep a device's id and its unsent events in the home folder."""
    home = workdir / "home"
    home.mkdir()
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    done = process("optimize", save(small_cnn(), "m.onnx"), env=plain | {"HOME": str(home)})
    assert (done.code, list(home.rglob("*"))) == (0, [])
