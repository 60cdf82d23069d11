"""`run`. The small models here give fixed outputs, so that every box and pixel is known."""

import numpy as np
import pytest
from PIL import Image

import convert
from convert.data.images import PHOTOGRAPHS
from convert.system.arrays import load_arrays
from convert.tasks.task import Decoding, task_named
from tests.models import assert_refused, build, copying, normal, optimize, run_plainly, save, small_cnn

CAT = next(path for path in PHOTOGRAPHS if path.stem == "cat")
STRETCHED = {"stretch": True, "mean": 0, "std": 1}


def giving(**outputs):
    arrays = {f"{name}_value": np.asarray(value, np.float32) for name, value in outputs.items()}
    ports = ", ".join(f"float{list(np.shape(value))} {name}" for name, value in outputs.items())
    nodes = " ".join(f"{name} = Identity({name}_value)" for name in outputs)
    return save(build(f"g (float[1,3,32,32] x) => ({ports}) {{ {nodes} }}", **arrays), "model.onnx")


@pytest.fixture
def picture(workdir):
    Image.new("RGB", (400, 200), "black").save("wide.png")
    return "wide.png"


def test_the_resnet50_bundle_names_the_cat(command, workdir, needs_hub):
    needs_hub("hf:timm/resnet50.a1_in1k")
    bundle = convert.export("resnet50", fp16=True).bundle
    outcome = command("run", bundle, CAT, "--top", 3)
    lines = outcome.out.splitlines()
    assert (outcome.code, len(lines)) == (0, 5)
    assert {line.split("%")[1].strip() for line in lines[1:4]} == {"tabby", "tiger cat", "Egyptian cat"}
    assert [path.name for path in (workdir / "artifacts").iterdir()] == ["resnet50-fp16"]


def test_a_picture_is_prepared_as_the_manifest_says(workdir):
    (workdir / "names.txt").write_text("ant\nbee\ncat\ndog\neel\n")
    steps = {"resize": 12, "crop": 8, "mean": 0.3, "std": 0.1, "bgr": True}
    bundle = optimize(workdir, small_cnn(), preprocessing=steps, samples=CAT, labels="names.txt").bundle
    (answer,) = convert.run(bundle, CAT).results
    want = load_arrays(bundle / "reference.npz")["0/y"]
    np.testing.assert_allclose(answer.outputs["y"], want, rtol=1e-4)
    assert answer.classes[0].label == ["ant", "bee", "cat", "dog", "eel"][want.argmax()]
    assert sum(each.score for each in answer.classes) == pytest.approx(1)


@pytest.mark.parametrize(
    ("steps", "box"),
    [(STRETCHED, (100, 50, 300, 150)), ({"crop": 32}, (150, 50, 250, 150))],
    ids=["whole", "centre"],
)
def test_boxes_are_drawn_in_the_pictures_own_pixels(picture, steps, box):
    model = giving(logits=[[[-9, 4], [-3, -2]]], pred_boxes=[[[0.5] * 4, [0.2] * 4]])
    (answer,) = convert.run(model, picture, preprocessing=steps).results
    assert [(each.index, each.box) for each in answer.boxes] == [(1, box)]
    drawn = Image.open(answer.written)
    assert (drawn.size, drawn.getpixel((200, 100))) == ((400, 200), (0, 0, 0))
    assert drawn.getpixel((box[0], 100)) != (0, 0, 0)


def test_detrs_last_class_is_no_object(picture, workdir):
    (workdir / "names.json").write_text('{"id2label": {"0": "cat", "1": "remote"}}')
    model = giving(logits=[[[1, 2, 9], [6, 1, 2]]], pred_boxes=[[[0.5] * 4, [0.2] * 4]])
    assert [each.label for each in convert.run(model, picture, labels="names.json").results[0].boxes] == [
        "cat"
    ]


def test_nms_is_applied_where_the_manifest_asks():
    nms = {
        "background_class": 0, "score_threshold": 0.05, "candidates": 9, "candidates_per": "class",
        "rows_per_level": [3], "iou_threshold": 0.5, "max_detections": 9,
    }  # fmt: skip
    outputs = {
        "boxes": np.float32([[[0, 0, 16, 16], [1, 1, 16, 16], [16, 16, 32, 32]]]),
        "scores": np.float32([[[0.9, 0.7], [0.9, 0.8], [0.9, 0.6]]]),
    }
    found = task_named(None).decode(
        outputs, Decoding(nms, ["background", "cat"], (32, 32), 5, 0.5, (0, 0, 64, 64))
    )
    assert [(each.label, each.box) for each in found.boxes] == [
        ("cat", (2, 2, 32, 32)),
        ("cat", (32, 32, 64, 64)),
    ]


def test_a_mask_is_drawn_on_the_picture(command, picture):
    planes = np.zeros((1, 2, 8, 8))
    planes[0, 1, :, 6:] = 1
    outcome = command("run", giving(out=planes), picture, "-o", "seen.png", "--json")
    assert [(each["index"], each["score"]) for each in outcome.json["results"][0]["regions"]] == [
        (0, 0.75),
        (1, 0.25),
    ]
    row = np.asarray(Image.open("seen.png"))[100].any(1)
    assert np.flatnonzero(row)[[0, -1]].tolist() == [244, 288]  # the right quarter of the centre's 178 pixels


def test_arrays_go_in_and_out_as_npz(command, workdir):
    model, several = save(small_cnn(), "m.onnx"), normal(3, 1, 3, 8, 8)
    for folder, array in (("a", several[0]), ("b", several)):
        (workdir / folder).mkdir()
        np.savez(f"{folder}/in.npz", x=array)
    assert command("run", model, "a/in.npz", "b", "-o", "out").code == 0
    want = np.stack([run_plainly(model, {"x": each})[0] for each in several])
    np.testing.assert_allclose(load_arrays(workdir / "out/in.outputs.npz")["y"], want[0], rtol=1e-4)
    np.testing.assert_allclose(load_arrays(workdir / "out/in-2.outputs.npz")["y"], want, rtol=1e-4)


def test_nan_is_no_class(command, picture):
    outcome = command("run", giving(y=[[np.nan, 1]]), picture, "--json")
    assert (outcome.code, outcome.json["results"][0]["classes"], "not finite" in outcome.err) == (1, [], True)


def test_it_runs_on_the_provider_or_not_at_all(command, workdir, stand_in):
    python = stand_in("rocm").python
    np.save("x.npy", normal(2, 6))
    result = convert.run(save(copying(), "m.onnx"), "x.npy", runtime=python)
    assert (result.provider, result.results[0].outputs["y"].ravel().tolist()) == ("rocm", normal(12).tolist())
    idle = save(build("g (float[2,6] x) => (float[2,6] y) { y = Hardmax(x) }"), "idle.onnx")
    assert_refused(command("run", idle, "x.npy", "--runtime", python), 3, "left every node to the CPU")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["missing.jpg"], "missing.jpg"),
        (["broken.jpg"], "Cannot read the image"),
        (["wide.png", "-o", "wide.png"], "is the input"),
        (["wide.png", "-o", "other.png"], "no boxes or mask"),
        (["wide.png", "-o", "bundle"], "would add to a bundle"),
        (["wide.png", CAT, "-o", "one.npz"], "one file"),
        (["wide.png", "--top", "0"], "--top"),
        (["wide.png", "--labels", "broken.jpg"], "holds no label"),
    ],
)
def test_bad_input(command, workdir, picture, arguments, phrase):
    (workdir / "broken.jpg").write_text("\n")
    assert_refused(command("run", optimize(workdir, small_cnn()).bundle, *arguments), 2, phrase)
