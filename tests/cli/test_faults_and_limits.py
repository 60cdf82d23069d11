import os
import select
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from onnx import helper

import convert
from tests.models import assert_refused, build, save, small_cnn

ENDLESS = """g (float[4] x) => (float[4] y) {
    y = Loop(n, , x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] w) {
        on = Identity(go)  w = Sin(v) }> }"""


def started(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "convert", *arguments], **options)


def test_ctrl_c_ends_a_long_loop(workdir):
    """It is sent once the log says that the stage is still running."""
    save(build(ENDLESS, n=np.int64(10**12)), "loop.onnx")
    with started("optimize", "loop.onnx", stderr=subprocess.PIPE, text=True) as child:
        try:
            assert select.select([child.stderr], [], [], 90)[0] and "still running" in child.stderr.readline()
            child.send_signal(signal.SIGINT)
            assert (child.wait(60), child.stderr.read()) == (130, "Interrupted.\n")
        finally:
            child.kill()
    assert not (workdir / "artifacts").exists()


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["audit", "m.onnx"], 0),
        (["optimize", "m.onnx", "--json"], 0),
        (["audit", "none.onnx"], 2),
        (["list"], 0),
    ],
)
def test_a_closed_pipe_does_not_change_the_exit_code(workdir, arguments, code):
    save(small_cnn(), "m.onnx")
    reader, writer = os.pipe()
    os.close(reader)
    with started(*arguments, stdout=writer, stderr=writer) as child:
        os.close(writer)
        assert child.wait() == code


@pytest.mark.parametrize("verb", ["audit", "optimize"])
def test_functions_that_expand_past_the_limit_are_refused(command, verb):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    model = build("g (float[8] x) => (float[8] y) { y = own.f20(x) }")
    model.opset_import.append(opsets[1])
    for level in range(21):
        op, domain = (f"f{level - 1}", "own") if level else ("Relu", "")
        nodes = [helper.make_node(op, [a], [b], domain=domain) for a, b in ("ab", "bc")]
        model.functions.append(helper.make_function("own", f"f{level}", ["a"], ["c"], nodes, opsets))
    assert_refused(command(verb, save(model, "m.onnx")), 2, "250,000 nodes")


def test_a_map_output_is_refused_with_its_fix(command):
    model = build(
        """g (float[1,2] x) => (seq(map(int64,float[])) z) {
            z = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(x) }"""
    )
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    assert_refused(command("optimize", save(model, "m.onnx")), 2, "is a map", "zipmap")


def test_too_many_samples_are_refused_by_their_header(command):
    """The archive holds nothing but that header."""
    with zipfile.ZipFile("many.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**7, 3, 8, 8)}
        np.lib.format.write_array_header_1_0(member, header)
    outcome = command("optimize", save(small_cnn(), "m.onnx"), "--samples", "many.npz")
    assert_refused(outcome, 2, "more than 1024 samples")


@pytest.mark.parametrize("name", ["net.pt", "net.keras"])
def test_an_archive_is_sized_before_it_is_inflated(command, name):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("data", b"0")
        archive.filelist[0].file_size = 3 << 30
    assert_refused(command("export", name), 2, "would inflate to 3.2 GB")


@pytest.mark.parametrize("verb", ["export", "optimize"])
def test_a_recipe_may_name_an_onnx_file(command, workdir, verb):
    save(small_cnn(), "m.onnx")
    (workdir / "r.toml").write_text('source = "m.onnx"\nfp16_io = true\nagreement = 0.9\njson = true\n')
    manifest = command(verb, "r.toml").json
    assert (manifest["precision"], manifest["recipe"]["tolerances"]["agreement"]) == ("fp16", 0.9)
    (workdir / "r.toml").write_text('source = "m.onnx"\nweights = "random"\n')
    assert_refused(command(verb, "r.toml"), 2, "'weights' does not apply")


def test_optimize_sends_a_frameworks_recipe_to_export(command):
    assert_refused(command("optimize", "resnet50"), 2, "convert export resnet50")


def test_a_home_folder_works_in_the_api(workdir, monkeypatch):
    monkeypatch.setenv("HOME", str(home := workdir / "home"))
    home.mkdir()
    save(small_cnn(), home / "m.onnx")
    np.save(home / "x.npy", np.ones((1, 3, 8, 8), np.float32))
    assert convert.optimize("~/m.onnx", samples="~/x.npy", output="~/out").bundle == home / "out"
    assert convert.audit("~/out").passed and convert.validate("~/out", against="~/m.onnx").passed
    assert convert.run("~/out", "~/x.npy", output="~/y.npz").results[0].written == home / "y.npz"
