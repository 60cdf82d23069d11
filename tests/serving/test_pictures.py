"""The recorded steps against each library's own, on pictures that the export's check has not seen."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image

import convert
from convert.data.images import picture_row
from convert.graph.input_spec import InputSpec
from convert.recipe.types import Recipe
from convert.sources.pytorch import timm_models, torchvision_transforms
from convert.sources.pytorch.hf import pictures
from tests.models import assert_refused, build, optimize, small_cnn
from tests.serving.tiny_models import SIZES, new_picture, saved

ODD_SIZES = [(641, 173), (157, 403), (97, 99), (301, 301), (1023, 767)]
SMALL = {"shortest_edge": 96, "longest_edge": 160}
PROCESSORS = [
    ("BeitImageProcessor", {}),
    ("BitImageProcessor", {"size": {"shortest_edge": 256}}),
    ("BlipImageProcessor", {}),
    ("CLIPImageProcessor", {}),
    ("CLIPImageProcessorPil", {}),
    ("ConvNextImageProcessor", {"size": {"shortest_edge": 224}}),
    ("ConvNextImageProcessor", {"size": {"shortest_edge": 384}}),
    ("DeiTImageProcessor", {}),
    ("DetrImageProcessor", {"size": SMALL}),
    ("DPTImageProcessor", {}),
    ("EfficientNetImageProcessor", {}),
    ("LevitImageProcessor", {}),
    ("MobileNetV2ImageProcessor", {}),
    ("MobileViTImageProcessor", {}),
    ("PoolFormerImageProcessor", {}),
    ("RTDetrImageProcessor", {}),
    ("SegformerImageProcessor", {}),
    ("SiglipImageProcessor", {}),
    ("ViTImageProcessor", {"do_rescale": False}),
    ("YolosImageProcessor", {"size": SMALL}),
]


def assert_the_same_pixels(steps, library):
    """Within the rounding to whole levels of 255, which the libraries do at different steps."""
    for picture in map(new_picture, ODD_SIZES):
        want = np.asarray(library(picture))
        levels = (picture_row(picture, InputSpec("x", (1, *want.shape)), steps) - want) / steps.rescale
        assert np.sqrt(np.mean(levels**2)) * np.mean(steps.std) < 0.6, (picture.size, steps)


@pytest.mark.parametrize(("name", "settings"), PROCESSORS)
def test_an_image_processor_of_transformers(name, settings):
    processor = getattr(transformers, name)(**settings)
    steps = pictures.transform_of(processor)[0].steps
    assert_the_same_pixels(steps, lambda it: processor(it, return_tensors="pt")["pixel_values"][0].float())


def test_every_kind_of_timms_transforms():
    configs = map(timm.models.get_pretrained_cfg, timm.list_pretrained())
    kinds = {
        (it.crop_mode, it.interpolation, it.crop_pct < 1, it.crop_pct > 1, len(set(it.input_size))): it
        for it in configs
        if it.input_size[0] == 3
    }
    assert {"center", "squash", "border"} <= {kind[0] for kind in kinds}
    for config in kinds.values():
        library = timm.data.create_transform(**timm.data.resolve_data_config(config.to_dict()))
        assert_the_same_pixels(timm_models.transform_of(config).steps, library)


@pytest.mark.parametrize("name", ["resnet50", "inception_v3", "efficientnet_b4", "swin_v2_t", "fcn_resnet50"])
def test_the_transforms_of_torchvision(name):
    for weights in torchvision.models.get_model_weights(name):
        own = torchvision_transforms.transform_of(Recipe(source=name), "classification", weights)
        assert_the_same_pixels(own.steps, weights.transforms())


def tiny_vit(processor):
    sizes = SIZES | {"image_size": 32, "patch_size": 8, "initializer_range": 0.3}
    return saved("vit", "ViTForImageClassification", processor, num_labels=6, **sizes)


def test_a_wide_picture_gets_the_librarys_classes(workdir):
    source = tiny_vit(transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8))
    result, picture = convert.export(source, batch=2, simplify=False), new_picture((641, 173))
    assert [(it["basis"], it["passed"]) for it in result.manifest["preprocessing"]] == [("library", True)]
    want = transformers.pipeline("image-classification", "vit")(picture)
    picture.save("wide.png")
    forms = [
        picture,
        "wide.png",
        np.asarray(picture),
        (workdir / "wide.png").read_bytes(),
        workdir / "wide.png",
    ]
    for answer in (*convert.load(result.bundle).predict(forms), *convert.run(result.bundle, "wide.png")):
        got = {each.label: each.score for each in answer.classes}
        assert got == pytest.approx({each["label"]: each["score"] for each in want}, abs=2e-3)


def test_steps_that_cannot_be_recorded_fail_the_bundle(command):
    """This processor shrinks a picture twice, and never enlarges it."""
    source = tiny_vit(transformers.DonutImageProcessor(size={"height": 32, "width": 32}))
    outcome = command("export", source, "--no-simplify")
    assert outcome.code == 1 and "FAILED  preprocessing" in outcome.out
    assert command("validate", "artifacts/vit-fp32.failed").code == 1
    assert command("export", source, "--no-simplify", "--allow-warning", "preprocessing-differs").code == 0


def test_a_checkpoint_does_not_inherit_the_steps_in_silence(command):
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", num_classes=3).state_dict(), "own.pth")
    export = "export", "timm:test_resnet", "--weights", "own.pth", "--no-simplify"
    assert "assumed" in command(*export).out
    new_picture((90, 70)).save("new.png")
    assert "does not record its preprocessing" in command("run", "artifacts/test_resnet-fp32", "new.png").out


@pytest.mark.parametrize(
    ("steps", "want"),
    [
        (["mode=stretch", "rescale=1"], [(200, 100, 50)] * 2),
        (["mode=stretch", "rescale=1/50", "bgr=true", "mean=1,0,0"], [(0, 2, 4)] * 2),
        (["mode=letterbox", "rescale=1", "fill=1,2,3"], [(1, 2, 3), (200, 100, 50)]),
        (["mode=letterbox", "rescale=1", "anchor=corner"], [(200, 100, 50), (0, 0, 0)]),
    ],
)
def test_preprocess_sets_the_steps_of_any_source(command, workdir, steps, want):
    model = build("g (float[1,3,16,16] x) => (float[1,3,16,16] y) { y = Relu(x) }")
    bundle = optimize(workdir, model, preprocess=["mean=0", "std=1", *steps]).bundle
    (answer,) = convert.load(bundle).predict(Image.new("RGB", (90, 45), (200, 100, 50)))
    np.testing.assert_allclose(answer.outputs["y"][0, :, [0, 9], 8], want, atol=1e-5)
    assert "were not decoded" in answer.notes[0]


@pytest.mark.parametrize(
    ("step", "phrase"),
    [("maen=0", "mean"), ("mean", "KEY=VALUE"), ("std=0", "std"), ("mean=1,2", "mean"), ("crop=1e9", "crop")],
)
def test_a_bad_step_is_refused(command, workdir, step, phrase):
    bundle = optimize(workdir, small_cnn()).bundle
    assert_refused(command("optimize", bundle / "model.onnx", "--preprocess", step), 2, phrase)
