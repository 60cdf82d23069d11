import json
import os
import pty
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch

import convert
from convert.system.hashing import sha256_of
from tests.models import build, copying, half_declined, save, small_cnn
from tests.watching import listing, processes_naming, read_until, wait_for

MISHAPS = """
import ctypes, os, pathlib, signal, time

def segfault():
    ctypes.string_at(0)

def leaves():
    os._exit(0)

def killed():
    os.kill(os.getpid(), signal.SIGKILL)

def kills_worker():
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)

def hangs():
    pathlib.Path("hanging").touch()
    time.sleep(600)
"""
pytestmark = pytest.mark.usefixtures("workdir")


@pytest.fixture
def mishap(workdir):
    (workdir / "mishaps.py").write_text(MISHAPS)

    def recipe(name):
        (workdir / f"{name}.toml").write_text(f'source = "mishaps.py:{name}"')
        return f"{name}.toml"

    return recipe


def test_failures_and_crashes_do_not_stop_the_rest(command, workdir, mishap):
    (workdir / "broken.toml").write_text("source = ")
    sources = [
        *map(mishap, ("segfault", "leaves", "killed", "kills_worker")),
        "broken.toml",
        "absent.onnx",
        save(half_declined(), "split.onnx"),
        save(small_cnn(), "good.onnx"),
    ]
    reports = ["--json", "--junit", "r.xml", "--markdown", "r.md"]
    outcome = command("batch", *sources, "--no-simplify", "--no-rewrite", "-j", 2, *reports)
    records = [json.loads(line) for line in outcome.out.splitlines()]
    assert [
        (each["job"]["source"], each["job"]["exit_code"], each["job"]["attempts"]) for each in records
    ] == list(zip(sources, [4, 4, 4, 4, 2, 2, 1, 0], [1, 1, 2, 2, 1, 1, 1, 1], strict=True))
    assert outcome.code == 4 and "SIGSEGV" in records[0]["error"] and "--jobs" in records[2]["error"]
    assert listing(workdir / "artifacts") == ["good-fp32", "split-fp32.failed"]
    assert convert.validate((workdir / records[-1]["model"]).parent).passed
    assert "[8/8]" in outcome.err and "Shrink" in outcome.err and "Traceback" not in outcome.err
    assert "FAILED  1 failed a check, 6 could not be done; passed: 1 of 8" in outcome.err
    counts = ElementTree.parse("r.xml").getroot().attrib
    assert (counts["tests"], counts["errors"], counts["failures"]) == ("10", "6", "1")
    assert "1 of 8 passed" in (workdir / "r.md").read_text()


def test_a_second_run_does_only_what_is_missing(workdir, monkeypatch):
    def run(**options):
        result = convert.batch(*sources, simplify=False, output="out", jobs=1, **options)
        assert result.passed
        return [job.name[0] for job in result.jobs if not job.up_to_date]

    sources = [save(small_cnn(), f"{name}.onnx") for name in "abcd"]
    assert run() == ["a", "b", "c", "d"]
    untouched = (workdir / "out/d-fp32/model.onnx").stat()
    (workdir / "out/a-fp32/manifest.json").unlink()
    (workdir / "out/a-fp32").rename("gone")
    (workdir / "out/b-fp32/model.onnx").write_bytes(b"damaged")
    save(small_cnn("Elu"), "c.onnx")
    assert run() == ["a", "b", "c"]
    monkeypatch.setenv("CONVERT_CACHE_DIR", str(workdir / "another runner's cache"))
    assert run() == []
    assert (workdir / "out/d-fp32/model.onnx").stat().st_ino == untouched.st_ino
    assert run(opset=16) == ["a", "b", "c", "d"]


def test_a_failed_validation_is_not_hidden_by_the_next_run():
    source = save(small_cnn(), "m.onnx")
    bundle = convert.batch(source, fp16=True, simplify=False).jobs[0].conversion.bundle
    assert not convert.validate(bundle, tolerances={"fp16": 1e-9}).passed
    again = convert.batch(source, precisions="fp16", simplify=False)
    assert (again.exit_code, again.jobs[0].up_to_date, again.to_json()[0]["passed"]) == (1, True, False)


def test_precisions_share_an_export_and_the_models_are_those_of_export():
    options = {"weights": "random", "inputs": ["1x3x64x64"], "simplify": False}
    ended = []
    result = convert.batch(
        "shufflenet_v2_x0_5",
        "squeezenet1_1",
        precisions=["fp32", "fp16"],
        jobs=2,
        progress=ended.append,
        **options,
    )
    assert result.passed and sorted(job.name for job in ended) == sorted(job.name for job in result.jobs)
    reused = [job.conversion.manifest["stages"][1]["cached"] for job in result.jobs]
    assert reused[::2] == [False, False] and any(reused)
    threads = torch.get_num_threads()
    torch.set_num_threads(threads + 1)  # more than a job's share
    try:
        for job in result.jobs[1::2]:
            alone = convert.export(job.source, fp16=True, cache=False, output="alone", **options)
            assert sha256_of(alone.model) == sha256_of(job.conversion.model)
    finally:
        torch.set_num_threads(threads)


def test_batch_sizes_and_shards_as_ci_types_them(command, workdir):
    source = save(build("g (float[N,4] x) => (float[N,4] y) { y = Tanh(x) }"), "m.onnx")
    line = ["batch", source, "--batch", "1, 8", "--batch", 2, "--no-simplify", "-o", "out", "--shard"]
    assert [command(*line, f"{at}/4").code for at in (1, 2, 3)] == [0, 0, 0]
    assert (command(*line, "4/4").out, listing(workdir / "out")) == (
        "This shard has no jobs.\n",
        ["m-fp32", "m-fp32-b2", "m-fp32-b8"],
    )
    assert json.loads((workdir / "out/m-fp32-b8/manifest.json").read_text())["inputs"][0]["shape"] == [8, 4]


def test_a_gpu_result_is_observed_again_on_every_run(command, stand_in):
    line = ["batch", save(copying(), "m.onnx"), "--no-simplify", "--runtime", stand_in("rocm").python]
    for outcome in (command(*line), command(*line)):
        assert (outcome.code, "observed on rocm" in outcome.out, "up to date" in outcome.out) == (
            0,
            True,
            False,
        )


def test_a_job_that_hangs_is_stopped(mishap):
    (job,) = convert.batch(mishap("hangs"), job_timeout=1).jobs
    assert (job.exit_code, job.attempts, "did not finish in 1 s" in str(job.error)) == (4, 1, True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_the_bar_shows_on_a_terminal_and_a_kill_leaves_no_worker(workdir, mishap, ending):
    (scratch := workdir / "scratch").mkdir()
    screen, terminal = pty.openpty()
    run = subprocess.Popen(
        [sys.executable, "-m", "convert", "batch", mishap("hangs"), "--junit", "r.xml"],
        env=os.environ | {"TMPDIR": str(scratch), "TERM": "xterm"},
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    read_until(screen, "0/1", "hangs-fp32")
    wait_for((workdir / "hanging").exists)
    run.send_signal(ending)
    assert run.wait(60) == (130 if ending == signal.SIGINT else -ending)
    wait_for(lambda: not processes_naming(str(scratch), "environ"))
    assert not list(scratch.glob("convert-*")) and "has not finished" in (workdir / "r.xml").read_text()
