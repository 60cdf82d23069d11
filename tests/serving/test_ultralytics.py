"""Ultralytics' own exports of its architectures, against its own predictions."""

import numpy as np
import onnx
import pytest

import convert
from tests.models import build, save
from tests.serving.tiny_models import new_picture
from tests.serving.yolo import NAMES, SIDE, exported_yolo


@pytest.mark.parametrize("architecture", ["yolov8n", "yolov10n"])
def test_the_boxes_are_ultralytics_own(command, architecture):
    library, file = exported_yolo(architecture)
    result = convert.optimize(file)
    assert (result.passed, result.audit.outcome, result.manifest["labels"]) == (True, "gpu", NAMES)
    for size in (301, 173), (157, 403), (41, 37):
        new_picture(size).save("new.png")
        found = library.predict("new.png", conf=0.3, imgsz=SIDE, rect=False, verbose=False)[0].boxes
        want = found.data.numpy()
        for model in (result.bundle, file):
            (answer,) = convert.run(model, "new.png", threshold=0.3)
            got = np.array([(*it.box, it.score, it.index) for it in answer.boxes])
            assert answer.written.is_file() and answer.boxes[0].label == NAMES[answer.boxes[0].index]
            for clear, others in (got[got[:, 4] > 0.301], want), (want[want[:, 4] > 0.301], got):
                is_same = (np.abs(clear[:, None] - others) <= [0.1, 0.1, 0.1, 0.1, 1e-3, 0]).all(2)
                assert len(clear) > 1 and is_same.any(1).all()


def head(rows, **metadata):
    ports = f"(float[1,3,32,32] images) => (float{list(np.shape(rows))} output0)"
    model = build(f"g {ports} {{ output0 = Identity(rows) }}", rows=np.float32(rows))
    onnx.helper.set_model_props(model, {"names": "{0: 'cat', 1: 'dog'}", "stride": "32", **metadata})
    return convert.load(save(model, "head.onnx")).predict(new_picture((64, 32)))[0]


BOX = [16, 16, 8, 8]


@pytest.mark.parametrize(
    ("rows", "metadata", "note"),
    [
        ([[[*BOX, 0.9, 0.1, 1.0], [*BOX, 0.8, 0.1, 1.0], [4, 4, 2, 2, 0.1, 1, 0]]], {}, ""),
        ([[[0.5, 0.5, 0.125, 0.25, 0.9, 1]]], {"task": "detect", "description": "Ultralytics rtdetr-l"}, ""),
        ([[[12, 12, 20, 20, 0.9, 1], [0] * 6]], {"task": "detect", "args": "{'nms': True}"}, ""),
        (np.reshape([*BOX, 0.1, 0.9, 7, 7, 7], (1, -1, 1)), {"task": "pose"}, "Only the boxes"),
    ],
    ids=["yolov5", "rtdetr", "nms", "pose"],
)
def test_the_other_heads(workdir, rows, metadata, note):
    answer = head(rows, **metadata)
    (found,) = answer.boxes
    assert (found.label, round(found.score, 3), found.box[1::2]) == (
        "dog",
        0.9,
        (12, 20) if "description" in metadata else (8, 24),
    )
    assert [each[: len(note)] for each in answer.notes] == [note] * bool(note)


def test_a_head_that_is_not_decoded_says_why(workdir):
    answer = head(np.reshape([*BOX, 0.1, 0.9, 0.3], (1, -1, 1)), task="obb")
    assert answer.boxes is None and "upright boxes need" in answer.notes[0]


def test_detr_without_labels_does_not_draw_its_idle_queries(workdir):
    logits = np.tile(np.float32([-3, -2, 6]), (1, 100, 1))
    logits[0, 7] = 9, 1, 2
    text = "g (float[1,3,32,32] x) => (float[1,100,3] logits, float[1,100,4] pred_boxes) {"
    text += "logits = Identity(a) pred_boxes = Identity(b) }"
    file = save(build(text, a=logits, b=np.full((1, 100, 4), 0.5, np.float32)), "detr.onnx")
    assert [each.index for each in convert.load(file).predict(new_picture((40, 30)))[0].boxes] == [0]
