"""What is reused, and what never is."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torchvision import models

import convert
from convert.sources import cache_inputs
from tests.models import LINEAR_NET, build, copying, normal, optimize, save, small_cnn
from tests.watching import listing

SMALL = {"inputs": ["1x3x32x32"], "simplify": False}
pytestmark = pytest.mark.usefixtures("workdir")


def cached(result):
    return [stage["name"] for stage in result.manifest["stages"] if stage["cached"]]


def without_times(result):
    return result.manifest | {
        "stages": [(each["name"], each["changes"]) for each in result.manifest["stages"]]
    }


def in_disguise(path, write):
    """A change that the file's time does not show."""
    before = path.stat()
    write()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def assert_rebuilt_after(change, run):
    first = run()
    assert "parity" in cached(run())
    change()
    again, fresh = run(), run(cache=False)
    assert "load" not in cached(again) and "parity" not in cached(again)
    assert again.manifest["files"] == fresh.manifest["files"] != first.manifest["files"]


def test_a_repeat_imports_no_framework_and_another_precision_or_target_reuses_the_export():
    options = {"weights": "random", **SMALL}
    first = convert.export("shufflenet_v2_x0_5", **options)
    script = f"""
import json, sys, convert
for change in ({{}}, {{"fp16": True}}, {{"target": "rocm-6.2"}}):
    result = convert.export("shufflenet_v2_x0_5", **{options!r}, **change)
    print(json.dumps([[name for name in ("torch", "onnxruntime") if name in sys.modules], result.manifest]))
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    (loaded, repeat), (_, halved), (loaded_at_last, older) = map(json.loads, lines)
    assert (loaded, loaded_at_last) == ([], ["onnxruntime"])
    assert repeat["files"] == first.manifest["files"] and repeat["parity"] == first.manifest["parity"]
    for manifest in (halved, older):
        assert [stage["name"] for stage in manifest["stages"] if stage["cached"]] == ["load", "export"]
    assert older["audit"]["target"] == "rocm-6.2"
    fresh = convert.export("shufflenet_v2_x0_5", fp16=True, cache=False, **options).manifest
    assert (halved["files"], halved["parity"]) == (fresh["files"], fresh["parity"])


def test_a_changed_checkpoint_is_seen(workdir):
    path, module = workdir / "w.pt", models.squeezenet1_1(num_classes=5)
    torch.save(module.state_dict(), path)
    module.classifier[1].bias.data += 1
    options = {"weights": "w.pt", "arguments": {"num_classes": 5}, "samples": "x.npy", **SMALL}
    np.save("x.npy", normal(1, 3, 32, 32))
    assert_rebuilt_after(
        lambda: in_disguise(path, lambda: torch.save(module.state_dict(), path)),
        lambda **more: convert.export("squeezenet1_1", **options, **more),
    )


def test_a_changed_saved_model_is_seen(workdir):
    def write():
        torch.export.save(torch.export.export(torch.nn.Linear(4, 3), (torch.ones(1, 4),)), "net.pt2")

    write()
    assert_rebuilt_after(
        lambda: in_disguise(workdir / "net.pt2", write),
        lambda **more: convert.export("net.pt2", simplify=False, **more),
    )


def test_a_changed_data_file_beside_an_onnx_file_is_seen(workdir):
    model = build("g (float[1,128] x) => (float[1,64] y) { y = MatMul(x, w) }", w=normal(128, 64))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")
    data = workdir / "m.data"
    assert_rebuilt_after(
        lambda: in_disguise(data, lambda: data.write_bytes(normal(128, 64, seed=1).tobytes())),
        lambda **more: convert.optimize("m.onnx", fp16=True, simplify=False, **more),
    )


@pytest.mark.parametrize("name", ["b.bmp", "c.bmp"], ids=["changed", "added"])
def test_a_changed_sample_in_a_folder_is_seen(workdir, name):
    def draw(name, seed):
        pixels = np.random.default_rng(seed).integers(0, 255, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(workdir / "photos" / name)

    (workdir / "photos").mkdir()
    draw("a.bmp", 0)
    draw("b.bmp", 1)
    assert_rebuilt_after(
        lambda: draw(name, 2),
        lambda **more: optimize(workdir, small_cnn(), samples="photos", fp16=True, **more),
    )


def test_a_callable_is_always_run_again_and_later_stages_follow_its_graph(workdir):
    (workdir / "net.py").write_text(LINEAR_NET + "\nopen('calls', 'a').write('x')\n")

    def run():
        return convert.export("net.py:build", inputs=["1x4"], fp16=True)

    first, second = run(), run()
    assert (cached(first), cached(second), (workdir / "calls").read_text()) == (
        [],
        ["simplify", "fp16"],
        "xx",
    )
    (workdir / "net.py").write_text(LINEAR_NET.replace("manual_seed(0)", "manual_seed(1)"))
    third = run()
    assert (cached(third), third.manifest["files"] != first.manifest["files"]) == ([], True)


def test_a_file_that_changes_while_it_is_read_is_not_remembered(workdir):
    def swap(stage):
        if (stage.name, stage.seconds) == ("load", None):
            save(small_cnn("Elu"), "m.onnx")

    convert.optimize(save(small_cnn(), "m.onnx"), simplify=False, progress=swap)
    result = convert.optimize(save(small_cnn(), "m.onnx"), simplify=False)
    assert (cached(result), result.audit.nodes[1].op) == ([], "Relu")


@pytest.mark.parametrize(
    "change",
    [
        {"tolerances": {"fp16": 1e-9}},
        {"keep_fp32": ["Conv"]},
        {"fp16_io": True},
        {"fp16_mode": "plain"},
        {"opset": 13},
        {"target": "ort-1.22-rocm"},
        {"task": "classification"},
        {"placement_gate": True},
        {"rewrite": True},
        {"name": "other"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_with_another_option_a_warm_cache_gives_what_a_cold_one_does(workdir, monkeypatch, change):
    optimize(workdir, small_cnn("Softsign"), fp16=True)
    warm = optimize(workdir, small_cnn("Softsign"), fp16=True, **change)
    monkeypatch.setenv("CONVERT_CACHE_DIR", str(workdir / "cold"))
    cold = optimize(workdir, small_cnn("Softsign"), fp16=True, **change)
    assert "parity" not in cached(warm)
    assert without_times(warm) == without_times(cold)


def test_another_version_of_a_tool_rebuilds(workdir, monkeypatch):
    optimize(workdir, small_cnn(), fp16=True)
    (workdir / "site/onnxruntime-99.0.dist-info").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(workdir / "site")])
    cache_inputs.tools.cache_clear()
    try:
        assert cached(optimize(workdir, small_cnn(), fp16=True)) == []
    finally:
        cache_inputs.tools.cache_clear()


def test_damage_to_any_file_of_the_cache_is_rebuilt(workdir, cache_folder):
    model = build("g (float[1,128] x) => (float[1,64] y) { y = MatMul(x, w) }", w=normal(128, 64))
    expected = without_times(optimize(workdir, model, fp16=True))
    damages = (
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"~"),
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
    )
    for damage in damages:
        for pattern in ("*/*.npz", "*/*.onnx", "*/[!.]*", "*/.entry"):
            for path in list(cache_folder.glob(pattern)):
                damage(path)
            result = optimize(workdir, model, fp16=True)
            assert "parity" not in cached(result) and without_times(result) == expected
    assert "parity" in cached(optimize(workdir, model, fp16=True))


def test_a_result_from_a_gpu_is_never_reused(workdir, stand_in):
    options = {"runtime": stand_in("rocm").python, "target": "ort-1.22-rocm"}
    optimize(workdir, copying(), target="ort-1.22-rocm")
    for _ in range(2):
        result = optimize(workdir, copying(), **options)
        assert (result.parity.basis, cached(result), result.manifest["fingerprint"]) == (
            "observed",
            ["load"],
            None,
        )


def test_no_cache_neither_reads_nor_writes(workdir, cache_folder):
    optimize(workdir, small_cnn(), fp16=True, cache=False)
    assert listing(cache_folder) == []
    optimize(workdir, small_cnn(), fp16=True)
    assert cached(optimize(workdir, small_cnn(), fp16=True, cache=False)) == []
