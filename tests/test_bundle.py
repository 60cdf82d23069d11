import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import convert
from convert.bundle.writing import staging_folder
from convert.results.manifest import Manifest
from tests.models import assert_refused, half_declined, normal, optimize, save, small_cnn
from tests.watching import listing, processes_naming, wait_for

FILES = ["inputs.npz", "manifest.json", "model.onnx", "reference.npz", "report.html"]


def test_a_bundle_holds_what_its_manifest_says_and_can_be_moved(tmp_path):
    moved = optimize(tmp_path, small_cnn(), fp16=True).bundle.rename(tmp_path / "moved élsewhere")
    assert listing(moved) == FILES
    assert moved.stat().st_mode & 0o777 == (tmp_path / "source.onnx").stat().st_mode & 0o777 | 0o111
    for name, file in json.loads((moved / "manifest.json").read_text())["files"].items():
        assert hashlib.sha256((moved / name).read_bytes()).hexdigest() == file["sha256"]
    replay = convert.validate(moved)
    assert (replay.passed, replay.parity.basis) == (True, "emulated")
    assert not convert.validate(moved, tolerances={"fp16": 1e-6}).passed


def test_a_bundles_inputs_serve_as_samples(tmp_path):
    first = optimize(tmp_path, small_cnn())
    second = optimize(tmp_path, small_cnn(), samples=first.bundle / "inputs.npz", output=tmp_path / "second")
    assert second.manifest["files"] == first.manifest["files"]


def test_a_format_1_bundle_opens_and_can_be_replaced(tmp_path):
    released = shutil.copytree(Path(__file__).parent / "released/bundle-format-1", tmp_path / "bundle")
    parity = convert.validate(released).parity
    assert (parity.passed, parity.basis, parity.tolerance, len(parity.samples)) == (True, "emulated", 0.01, 5)
    assert optimize(tmp_path, small_cnn()).bundle == released


def test_a_failing_run_never_replaces_a_passing_bundle(tmp_path):
    passing = optimize(tmp_path, small_cnn(), fp16=True)
    before = passing.model.read_bytes()
    failing = optimize(tmp_path, small_cnn("Elu"), fp16_mode="plain", tolerances={"fp16": 1e-9})
    assert (failing.passed, failing.bundle.name, listing(failing.bundle)) == (False, "bundle.failed", FILES)
    assert passing.model.read_bytes() == before
    assert not convert.validate(failing.bundle).passed


def test_a_passing_run_replaces_the_bundle_and_leaves_nothing_else(tmp_path):
    before = optimize(tmp_path, small_cnn()).model.read_bytes()
    assert optimize(tmp_path, small_cnn(w2=normal(4, 5, seed=8))).model.read_bytes() != before
    assert listing(tmp_path) == ["bundle", "source.onnx"]


def test_an_empty_folder_is_filled(tmp_path):
    (tmp_path / "bundle").mkdir()
    assert listing(optimize(tmp_path, small_cnn()).bundle) == FILES


@pytest.mark.parametrize(
    "mine", ["out/thesis.txt", "out/model.onnx", "out/manifest.json", "out.failed/notes", "out"]
)
def test_what_is_not_a_bundle_is_never_overwritten(command, workdir, mine):
    (workdir / mine).parent.mkdir(exist_ok=True)
    (workdir / mine).write_text("{}")
    assert_refused(command("optimize", save(small_cnn(), "m.onnx"), "-o", "out"), 2, "out", "-o")
    assert (workdir / mine).read_text() == "{}"


def test_a_file_added_to_a_bundle_is_not_lost(tmp_path):
    (optimize(tmp_path, small_cnn()).bundle / "labels.txt").write_text("cat")
    with pytest.raises(convert.BadInputError, match=r"also holds labels\.txt"):
        optimize(tmp_path, small_cnn())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda folder: save(small_cnn("Elu"), folder / "model.onnx"),
            "is not the file that the manifest records",
        ),
        (lambda folder: (folder / "reference.npz").unlink(), "is missing"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "is not a bundle"),
        (lambda folder: (folder / "manifest.json").write_text('{"bundle_format": 1}'), "is damaged"),
        (lambda folder: (folder / "manifest.json").write_text('{"bundle_format": 3}'), "upgrade convert"),
    ],
)
def test_a_damaged_bundle_is_refused(command, workdir, damage, message):
    damage(optimize(workdir, small_cnn()).bundle)
    assert_refused(command("validate", "bundle"), 2, message)


def test_an_interruption_while_writing_leaves_the_old_bundle(tmp_path):
    old = optimize(tmp_path, small_cnn()).bundle
    with pytest.raises(KeyboardInterrupt), staging_folder(old) as staged:
        (staged / "model.onnx").write_text("half")
        raise KeyboardInterrupt
    assert listing(tmp_path) == ["bundle", "source.onnx"]
    assert convert.validate(old).passed


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name
)
def test_a_kill_leaves_no_bundle_no_worker_and_no_scratch_files(workdir, ending):
    scratch = workdir / "scratch"
    scratch.mkdir()
    run = subprocess.Popen(
        [sys.executable, "-m", "convert", "optimize", save(small_cnn(), "m.onnx")],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    # Its launcher has the same arguments, and if stopped would never get to tie itself to its parent.
    (worker,) = wait_for(
        lambda: [
            pid
            for pid, line in processes_naming(str(scratch)).items()
            if "simplify" in line and "prctl" not in line
        ]
    )
    os.kill(worker, signal.SIGSTOP)  # as if it hung, so it cannot end by itself
    run.send_signal(ending)
    assert "Traceback" not in run.communicate()[1]
    assert run.returncode == (130 if ending == signal.SIGINT else -ending)
    wait_for(lambda: not processes_naming(str(scratch)))
    assert (listing(workdir), list(scratch.glob("convert-*"))) == (["m.onnx", "scratch"], [])


def test_a_kill_while_writing_leaves_no_half_bundle(workdir):
    script = """
import os, pathlib, signal
from convert.bundle.writing import staging_folder
with staging_folder(pathlib.Path("artifacts/net")) as staged:
    (staged / "model.onnx").write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    wait_for(lambda: listing(workdir / "artifacts") == [])


@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_a_kill_while_a_scratch_folder_is_made_leaves_none(workdir, ending):
    script = f"""
import pathlib, signal, sys
from convert.system.processes import scratch_folder
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and signal.raise_signal(signal.{ending}))
with scratch_folder(pathlib.Path()):
    pass
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.Signals[ending]
    assert listing(workdir) == []


def test_a_manifest_is_read_and_written_whole(tmp_path):
    result = optimize(tmp_path, half_declined(), rewrite=True, fp16=True)
    convert.validate(result.bundle)
    stored = json.loads((result.bundle / "manifest.json").read_text())
    assert stored["rewrites"] and stored["fp16"] and stored["validations"]
    assert json.loads(json.dumps(Manifest.from_json(stored).to_json())) == stored


def test_a_validation_keeps_the_fields_of_a_later_release(tmp_path):
    path = optimize(tmp_path, small_cnn()).bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"energy": 0.9}))
    assert convert.validate(path.parent).recorded
    assert json.loads(path.read_text())["energy"] == 0.9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"opset": "17"}, "Expected `int`, got `str` - at `$.opset`"),
        ({"model": "../source.onnx"}, "is not the file that the manifest records"),
    ],
)
def test_a_wrong_field_is_named(command, workdir, change, message):
    path = optimize(workdir, small_cnn()).bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert_refused(command("validate", "bundle"), 2, message)
