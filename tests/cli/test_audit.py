import json
import subprocess
import sys

import onnx
import pytest

from convert.targets.registry import TARGETS
from tests.placement.graphs import IF_BRANCH_SHAPES, MIGRAPHX, NMS_PADDED_ROWS, parse

MODELS = {
    "fine.onnx": "g (float[N,2] x) => (float[N,2] y) { y = Relu(x) }",
    "nan.onnx": "g (float[2] x) => (bool[2] y) { y = IsNaN(x) }",
    "if.onnx": IF_BRANCH_SHAPES,
    "nms.onnx": NMS_PADDED_ROWS,
}


@pytest.fixture
def run(command, workdir):
    for name, text in MODELS.items():
        onnx.save(parse(text), workdir / name)
    return lambda *arguments: command("audit", "--target", MIGRAPHX, *arguments)


def records(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


def test_the_json_has_the_fields_that_pipelines_read(run):
    outcome = run("./nan.onnx", "--json")
    head = {"schema": 1, "model": "./nan.onnx", "target": MIGRAPHX, "basis": "predicted", "outcome": "cpu"}
    assert outcome.code == 1
    assert outcome.json.items() >= (head | {"partitions": 0, "passed": False, "warnings": []}).items()
    (node,) = outcome.json["nodes"]
    assert node.items() >= {"name": "y", "op": "IsNaN", "placement": "cpu", "reason": "op-not-listed"}.items()
    assert node["detail"]
    assert "Not(Equal(x, x))" in node["fix"]


def test_both_hazards_exit_1(run):
    branches, detections = run("if.onnx", "--json"), run("nms.onnx", "--json")
    assert (branches.code, branches.json["outcome"]) == (1, "fails")
    assert (detections.code, detections.json["outcome"]) == (1, "gpu")
    assert [(each["code"], each["node"]) for each in detections.json["warnings"]] == [
        ("nms-padded-output", "rows")
    ]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("fine.onnx", 0),
        ("fine.onnx --input x:3x2", 0),
        ("nan.onnx --allow-cpu IsNaN", 0),
        ("nms.onnx --allow-warning nms-padded-output", 0),
        ("nan.onnx fine.onnx", 1),
        ("fine.onnx --input x:3x3", 2),
        ("fine.onnx --input x", 2),
        ("fine.onnx --target rocm-9", 2),
        ("fine.onnx --allow-warning everything", 2),
    ],
)
def test_exit_codes(arguments, code, run):
    outcome = run(*arguments.split())
    assert outcome.code == code
    assert ("Error: " in outcome.err, "Traceback" in outcome.err) == (code == 2, False)


def test_one_bad_file_does_not_stop_the_rest(run):
    outcome = run("--json", "nan.onnx", "absent.onnx", "fine.onnx")
    assert outcome.code == 2
    assert [(each["model"], "error" in each) for each in records(outcome)] == [
        ("nan.onnx", False),
        ("absent.onnx", True),
        ("fine.onnx", False),
    ]


def test_every_target_gives_one_record_each_or_one_table(run):
    assert [each["target"] for each in records(run("nan.onnx", "--target", "all", "--json"))] == list(TARGETS)
    outcome = run("nan.onnx", "--target", "all")
    table = {line.split()[0]: line for line in outcome.out.splitlines()}
    assert (outcome.code, table.keys() >= TARGETS.keys()) == (1, True)
    assert table["rocm-7.2"].split() == ["rocm-7.2", "pass", "gpu", "100%"]
    assert table[MIGRAPHX].split()[1:4] == ["*", "FAIL", "cpu"]
    assert "IsNaN: op-not-listed" in table[MIGRAPHX]


def test_a_bundle_folder_stands_for_its_model(run, workdir):
    (workdir / "bundle").mkdir()
    (workdir / "fine.onnx").rename(workdir / "bundle" / "model.onnx")
    assert run("bundle", "--json").json.items() >= {"model": "bundle", "outcome": "gpu"}.items()


def test_it_needs_neither_pytorch_nor_onnx_runtime(run):
    blocked = "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnxruntime', 'onnx_ir', 'onnxsim']))"
    code = f"{blocked}; from convert.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "audit", "fine.onnx"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "every node runs on the GPU" in done.stdout
