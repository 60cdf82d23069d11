import pytest
import torch
from torchvision import models

import convert
from convert.graph.input_spec import InputSpec
from convert.recipe.load import find_recipe, with_options
from convert.sources.opening import open_source
from convert.sources.pytorch.detectors import OneStage
from convert.sources.pytorch.random_weights import condition, seeded
from convert.sources.pytorch.torchvision_transforms import detector_transform
from convert.tasks.nms import suppressed

SSDLITE, RETINANET = "ssdlite320_mobilenet_v3_large", "retinanet_resnet50_fpn"


@pytest.mark.parametrize(("name", "side"), [(SSDLITE, 320), (RETINANET, 128), ("fcos_resnet50_fpn", 128)])
def test_the_recorded_nms_gives_torchvisions_own_detections(name, side):
    sizes = {} if name == SSDLITE else {"min_size": side, "max_size": side}
    with seeded(), torch.no_grad():
        model = models.get_model(name, weights_backbone=None, num_classes=5, **sizes)
        images = torch.rand(2, 3, side, side)
        condition(model, lambda: model(images), bare_head=True)
        want = model(images[:1])[0]
        steps, cut = detector_transform(name).steps, OneStage(model, InputSpec("input", (1, 3, side, side)))
        mean, std = (torch.tensor(each)[:, None, None] for each in (steps.mean, steps.std))
        outputs = cut((images[:1] - mean) / std)
    boxes, scores = outputs["boxes"][0], outputs["scores"][0]
    rows, classes = suppressed(boxes.numpy(), scores.numpy(), cut.suppression)
    assert len(rows) > 10
    torch.testing.assert_close((boxes[rows], scores[rows, classes]), (want["boxes"], want["scores"]))
    assert classes.tolist() == want["labels"].tolist()


@pytest.mark.parametrize("name", [SSDLITE, RETINANET])
def test_a_recipe_agrees_with_the_model(name):
    recipe = find_recipe(name)
    assert recipe.preprocessing == detector_transform(name).steps
    assert recipe.weights == models.get_model_weights(name).DEFAULT.name


def test_a_one_stage_detector_is_static_and_decodes_in_fp32(workdir):
    result = convert.export(SSDLITE, weights="random", fp16=True, batch=2, target="ort-1.27-migraphx")
    assert (result.passed, result.audit.outcome) == (True, "gpu")
    assert [port["shape"] for port in result.manifest["outputs"]] == [[2, 3234, 4], [2, 3234, 91]]
    assert result.manifest["nms"]["iou_threshold"] == 0.55
    assert ("Exp", "coordinates") in {
        (node["op"], node["reason"]) for node in result.manifest["fp16"]["kept"]
    }


@pytest.mark.slow
def test_a_two_stage_detector_exports_and_the_audit_fails_it(workdir):
    result = convert.export(
        "fasterrcnn_mobilenet_v3_large_320_fpn", weights="random", target="ort-1.27-migraphx",
        arguments={"rpn_post_nms_top_n_test": 20},
    )  # fmt: skip
    assert (result.parity.passed, result.audit.passed, result.manifest["nms"]) == (True, False, None)
    assert not isinstance(result.manifest["outputs"][0]["shape"][0], int), "its number of rows is open"


def test_rtdetr_with_random_weights_needs_no_download(monkeypatch):
    from convert.sources.pytorch.hf import loading

    monkeypatch.delattr(loading, "find_on_hub")
    source = open_source(
        with_options(find_recipe("rtdetr"), {"weights": "random", "inputs": ["pixel_values:1x3x160x160"]}),
        None,
    )
    (outputs,) = source.run([source.samples[0].feed])
    assert {name: array.shape for name, array in outputs.items()} == {
        "logits": (1, 300, 80),
        "pred_boxes": (1, 300, 4),
    }
