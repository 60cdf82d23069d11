"""Whatever happens to a run, its folder holds the old bundle or the new one, whole."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import convert
from tests.models import LINEAR_NET, build, normal, optimize, save, small_cnn
from tests.watching import listing, wait_for

STAGES = ["load", "export", "simplify", "rewrite", "pin", "fp16", "audit", "parity"]


def model_hash(folder):
    return json.loads((folder / "manifest.json").read_text())["files"]["model.onnx"]["sha256"]


def mishaps(workdir, mishap, steps, source):
    """The old bundle's hash, the new one's, and the runs that had a mishap."""
    old = optimize(workdir, small_cnn("Elu")).bundle
    done = subprocess.run(
        [sys.executable, "-m", "tests.mishaps", mishap, steps, source, old],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    *runs, clean = map(json.loads, done.stdout.splitlines())
    assert clean["code"] == 0 and clean["left"] != model_hash(old)
    wait_for(lambda: listing(workdir / "out") == ["bundle"])
    return model_hash(old), clean["left"], runs


def test_a_kill_at_each_stage_leaves_the_old_bundle(workdir):
    (workdir / "net.py").write_text(LINEAR_NET)
    old, _, runs = mishaps(workdir, "kill", "stages", "net.py:build")
    assert runs == [{"step": stage, "code": -signal.SIGKILL, "left": old} for stage in STAGES]


@pytest.mark.slow
def test_a_kill_at_each_write_leaves_a_whole_bundle_and_a_sound_cache(workdir):
    old, new, runs = mishaps(workdir, "kill", "files", save(small_cnn(), "new.onnx"))
    assert {"open model.onnx", "open manifest.json", "open .entry"} <= {run["step"] for run in runs}
    assert {run["left"] for run in runs} == {old, new}
    assert {(run["code"], run["next"]) for run in runs} == {(-signal.SIGKILL, new)}


def test_a_full_disk_at_each_write_stops_the_run_or_only_costs_the_cache(workdir):
    old, new, runs = mishaps(workdir, "full", "files", save(small_cnn(), "new.onnx"))
    assert {(run["code"], run["left"], run["next"]) for run in runs} == {(3, old, new), (0, new, new)}


@pytest.mark.parametrize("small", ["bundle", "scratch", "cache"])
def test_a_disk_that_is_really_full(workdir, small):
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=600k none disk"
    (workdir / "disk").mkdir()
    if subprocess.run(f"{shlex.join([*alone, mount])} 2>/dev/null", shell=True).returncode:
        pytest.skip("a small file system cannot be mounted here")
    old = optimize(workdir, small_cnn()).bundle
    save(build("g (float[1,512] x) => (float[1,512] y) { y = MatMul(x, w) }", w=normal(512, 512)), "big.onnx")
    place = "disk/out" if small == "bundle" else "out"
    variable = {"bundle": "", "scratch": "TMPDIR=disk", "cache": "CONVERT_CACHE_DIR=disk"}[small]
    run = f"{variable} {shlex.quote(sys.executable)} -m convert optimize big.onnx --no-simplify -o {place}"
    script = f"{mount}; cp -r bundle {place}; {run}; code=$?; cp -r {place} left; exit $code"
    done = subprocess.run([*alone, script], capture_output=True, text=True)
    assert convert.validate(workdir / "left").passed
    if small == "cache":
        assert (done.returncode, model_hash(workdir / "left") != model_hash(old)) == (0, True), done.stderr
    else:
        assert (done.returncode, model_hash(workdir / "left")) == (3, model_hash(old)), done.stderr
        assert "The disk is full" in done.stderr and "Traceback" not in done.stderr


def test_runs_into_one_folder_leave_one_of_their_bundles(workdir):
    script = """
import sys, convert
for _ in range(20):
    assert convert.optimize(sys.argv[1], simplify=False, output="out/bundle").passed
"""
    sources = [save(small_cnn(op), f"{op}.onnx") for op in ("Relu", "Elu", "Elu")]
    runs = [subprocess.Popen([sys.executable, "-c", script, source]) for source in sources]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert listing(workdir / "out") == ["bundle"]
    assert convert.validate(workdir / "out/bundle").passed
    alone = {model_hash(convert.optimize(source, simplify=False, cache=False).bundle) for source in sources}
    assert model_hash(workdir / "out/bundle") in alone
