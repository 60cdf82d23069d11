import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import convert
from tests.batching.cluster import LOOPBACK, SETTINGS, Cluster, free_port
from tests.models import LINEAR_NET, assert_refused, build, copying, half_declined, normal, save, small_cnn
from tests.watching import listing, wait_for

# It says which process of Ray's runs it, and waits there the first time.
WAITING_NET = f"""
import os, pathlib, time
{LINEAR_NET}
def waiting(signal):
    if not os.path.exists(signal):
        ray_worker = pathlib.Path(f"/proc/{{os.getppid()}}/stat").read_text().rpartition(")")[2].split()[1]
        pathlib.Path(signal).write_text(ray_worker)
        time.sleep(600)
    return build()
"""
pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.xdist_group("ray"),
]


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch, workdir):
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.start()
        yield cluster


def records_of(text):
    return {record["job"]["name"]: record for record in map(json.loads, text.splitlines())}


def test_a_cluster_gives_the_local_models_and_survives_a_killed_worker(cluster, workdir, process):
    (workdir / "src").mkdir()
    (workdir / "src/net.py").write_text(WAITING_NET)
    (workdir / "src/own.toml").write_text(
        f'source = "net.py:waiting"\ninputs = [1, 4]\nsamples = "../x.npy"\n'
        f'[arguments]\nsignal = "{workdir}/pid"'
    )
    np.save("x.npy", normal(3, 1, 4))
    (workdir / "tv.toml").write_text(
        'source = "shufflenet_v2_x0_5"\nweights = "random"\ninputs = [1, 3, 64, 64]'
    )
    wide = build("g (float[1,128] x) => (float[1,64] y) { y = MatMul(x, w) }", w=normal(128, 64))
    onnx.save(wide, "wide.onnx", save_as_external_data=True, location="wide.data")
    save(half_declined(), "split.onnx")
    line = ["batch", "src/own.toml", "tv.toml", workdir / "wide.onnx", "split.onnx"]
    line += ["--fp16", "--no-rewrite", "--no-simplify", "--json"]

    command = [sys.executable, "-m", "convert", *line, "--ray", cluster.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        wait_for(
            lambda: run.poll() is not None or ((workdir / "pid").exists() and (workdir / "pid").read_text())
        )
        pid = int((workdir / "pid").read_text())
        assert "ray::" in Path(f"/proc/{pid}/cmdline").read_text()
        os.kill(pid, signal.SIGKILL)
        remote = records_of(run.communicate()[0])
    assert run.returncode == 1
    assert {name: (each["passed"], each["job"]["attempts"]) for name, each in remote.items()} == {
        "own-fp16": (True, 2),
        "tv-fp16-random": (True, 1),
        "wide-fp16": (True, 1),
        "split-fp16": (False, 1),
    }
    assert listing(workdir / "artifacts") == ["own-fp16", "split-fp16.failed", "tv-fp16-random", "wide-fp16"]
    for name, local in records_of(process(*line, "-o", "local").out).items():
        assert Path(local["model"]).read_bytes() == Path(remote[name]["model"]).read_bytes()
        replay = convert.validate(Path(remote[name]["model"]).parent)
        assert (replay.parity.passed, replay.passed) == (True, local["passed"])


def test_a_second_run_finds_the_bundle_up_to_date(cluster, process):
    line = ["batch", save(small_cnn(), "m.onnx"), "--no-simplify", "--json", "--ray", cluster.address]
    runs = [process(*line) for _ in range(2)]
    assert [(run.code, run.json["job"]["up_to_date"]) for run in runs] == [(0, False), (0, True)]


def test_without_a_gpu_node_a_required_validation_is_refused_at_once(cluster, process, workdir):
    outcome = process("batch", save(small_cnn(), "m.onnx"), "--require-gpu", "--ray", cluster.address)
    assert_refused(outcome, 3, "no node declares an AMD GPU", "amd_gpu")
    assert not (workdir / "artifacts").exists()


@pytest.mark.slow
def test_a_node_that_declares_a_gpu_validates(cluster, process, workdir, stand_in, monkeypatch):
    runtime = stand_in("rocm")
    monkeypatch.delenv("LD_LIBRARY_PATH")  # only that node has the libraries
    sources = [save(copying(), "right.onnx"), save(small_cnn(), "wrong.onnx")]
    line = ["batch", *sources, "--no-simplify", "--json", "--ray", cluster.address]
    with cluster.node({"amd_gpu": 1}, LD_LIBRARY_PATH=str(runtime.libraries)):
        first, second = (process(*line, "--require-gpu", "--runtime", runtime.python) for _ in range(2))
        without_provider = process(*line, "-o", "cpu")
    right, wrong = records_of(first.out).values()
    assert (first.code, right["target"], right["passed"], wrong["passed"]) == (
        1,
        "ort-1.22-rocm",
        True,
        False,
    )
    assert [each["parity"]["basis"] for each in (*right["validations"], *wrong["validations"])] == [
        "observed"
    ] * 2
    assert listing(workdir / "artifacts") == ["right-fp32", "wrong-fp32.failed"]
    again = records_of(second.out)["right-fp32"]
    assert (again["job"]["up_to_date"], len(again["validations"]), wrong["job"]["attempts"]) == (True, 2, 1)
    # A node that declares a GPU and runs on the CPU has validated nothing.
    assert (without_provider.code, (workdir / "cpu").exists()) == (3, False)


def test_an_address_where_nothing_listens_fails_quickly(process):
    source = save(small_cnn(), "m.onnx")
    assert_refused(process("batch", source, "--ray", f"{LOOPBACK}:{free_port()}"), 3, "Cannot join")
    assert_refused(process("batch", source, "--ray", "http://[oops"), 2, "HOST:PORT")
