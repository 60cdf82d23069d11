import re
from pathlib import Path

import pytest

from convert.errors import BadInputError
from convert.recipe.load import BUILT_IN, find_recipe, read_recipe, with_options
from convert.recipe.tables import Preprocessing
from convert.recipe.types import OPTIONS

SIXTEEN = """alexnet resnet18 resnet50 vgg16 densenet161 inception_v3 mobilenet_v2 mobilenet_v3_small
mobilenet_v3_large resnext50_32x4d wide_resnet50_2 mnasnet1_0 efficientnet_b0 efficientnet_b4 regnet_y_400mf
convnext_small"""


def write(folder, text, name="mine.toml", encoding="utf-8"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def test_the_recipes_are_shipped():
    others = ["retinanet_resnet50_fpn", "rtdetr", "ssdlite320_mobilenet_v3_large"]
    others += ["keras_efficientnet_b0", "keras_mobilenet_v2", "keras_resnet50"]
    assert sorted(path.stem for path in BUILT_IN.glob("*.toml")) == sorted(SIXTEEN.split() + others)


@pytest.mark.parametrize("name", sorted(set(SIXTEEN.split()) - {"resnet18", "resnet50"}))
def test_a_recipe_agrees_with_the_metadata_of_torchvisions_default_weights(name):
    from torchvision.models import get_model_weights

    recipe, default = read_recipe(BUILT_IN / f"{name}.toml"), get_model_weights(name).DEFAULT
    steps = default.transforms()
    (crop,), (resize,) = steps.crop_size, steps.resize_size
    assert (recipe.source, recipe.weights, recipe.inputs[0].shape) == (name, default.name, (1, 3, crop, crop))
    assert recipe.preprocessing == Preprocessing(
        resize, crop, steps.interpolation.value, tuple(steps.mean), tuple(steps.std)
    )


def test_a_format_1_recipe_with_every_key_opens_whole():
    folder = Path(__file__).parent.parent / "released"
    stated = read_recipe(folder / "recipe-format-1.toml").to_json()
    assert stated == {
        # The defaults of the keys that are younger than the file.
        **{key: {} for key in ("set", "preprocess", "buckets")},
        **dict.fromkeys(("max_length", "max_new_tokens", "compile_cache", "data", "max_drop")),
        "cost_rewrites": True,
        "dynamic_batch": False,
        "min_fp16_share": 0.5,
        "device": 0,
        "require_gpu": False,
        "provider_options": {},
        "provider_timeout": 1800,
        "reference_device": "cpu",
        "labels": None,
        "format": 1,
        "name": "pets",
        "source": "resnet18",
        "weights": str(folder / "weights/pets.pt"),
        "weights_sha256": "0123abcd",
        "arguments": {"num_classes": 37},
        "inputs": ["image:2x3x160x160:float32"],
        "batch": 2,
        "samples": str(folder / "photos"),
        "task": "classification",
        "exporter": "dynamo",
        "opset": 18,
        "preprocessing": {
            "resize": 176,
            "crop": 160,
            "interpolation": "bicubic",
            "mean": [0.5],
            "std": [0.2, 0.3, 0.4],
            "stretch": True,
            "bgr": True,
            "mode": "stretch",
            "rescale": 1 / 255,
            "antialias": True,
            "rounding": "nearest",
            "anchor": "centre",
            "fill": [0.0],
        },
        "simplify": False,
        "simplify_timeout": 60,
        "rewrite": False,
        "precision": "fp16",
        "fp16_mode": "safe",
        "fp16_io": True,
        "keep_fp32": ["Softmax"],
        "tolerances": {"fp32": 1e-5, "fp16": 0.01, "bf16": 0.1, "int8": 0.2, "agreement": 0.99},
        "target": "rocm-6.4",
        "provider": "rocm",
        "runtime": "python3.10",
        "allow_cpu": ["TopK"],
        "allow_warnings": ["nms-padded-output"],
        "placement_gate": False,
        "cache": False,
        "output": str(folder / "out"),
        "json": True,
        "outputs": ["logits"],
        "signature": "predict",
        "nchw": True,
        "trust_code": True,
        "random_config": {"model_type": "resnet", "depths": [1, 1]},
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_recipe_as_editors_save_it(tmp_path, encoding, ending):
    recipe = read_recipe(
        write(tmp_path, f'# größe{ending}source = "resnet18"{ending}fp16 = true', encoding=encoding)
    )
    assert (recipe.name, recipe.source, recipe.precision) == ("mine", "resnet18", "fp16")


def test_a_local_recipe_hides_a_built_in_one(workdir):
    write(workdir, 'source = "vgg11"', "recipes/resnet50.toml")
    assert find_recipe("resnet50").source == "vgg11"


def test_options_win_over_the_recipe(workdir):
    recipe = with_options(
        find_recipe("resnet50"), {"batch": 4, "fp16": True, "tolerances": {"fp16": 0.1}, "opset": None}
    )
    assert (recipe.inputs[0].shape, recipe.precision, recipe.opset) == ((4, 3, 224, 224), "fp16", 17)
    assert recipe.tolerances.to_json() == {
        "fp32": 1e-4,
        "fp16": 0.1,
        "bf16": 0.1,
        "int8": 0.2,
        "agreement": None,
    }


def test_other_weights_drop_the_recipes_pin(workdir):
    assert find_recipe("resnet50").weights_sha256
    recipe = with_options(find_recipe("resnet50"), {"weights": "IMAGENET1K_V1"})
    assert (recipe.weights_sha256, recipe.preprocessing) == (None, None)


def test_a_recipes_batch_applies_to_its_inputs(tmp_path):
    path = write(tmp_path, 'source = "resnet18"\ninputs = ["input:1x3x64x64"]\nbatch = 8')
    assert with_options(read_recipe(path), {}).inputs[0].shape == (8, 3, 64, 64)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("opsett = 17", "Unknown key 'opsett'. Did you mean opset"),
        ("[tolerances]\nfp61 = 1", "Unknown key 'tolerances.fp61'"),
        ("[tolerances]\nopset = 17", "Move it above the line [tolerances]"),
        ("[tolerances]\nfp16 = nan", "a number above 0"),
        ("[tolerances]\nfp16 = inf", "a number above 0"),
        ("tolerances = 0.1", "a table with the keys"),
        ('opset = "17"', "a whole number"),
        ("batch = true", "a whole number"),
        ('simplify = "false"', "true or false"),
        ('precision = "int4"', "one of fp32, fp16"),
        ('precision = "fp32"\nfp16 = true', "contradict"),
        ("inputs = [[1, -3]]", "In inputs: Bad input shape"),
        ("[preprocessing]\nstd = [1, 2]", "one number or three"),
        ("[preprocessing]\nresize = 8\ncrop = 9", "larger than"),
        ('name = "../up"', "without slashes"),
        ("format = 2", "recipe format 2"),
        ('weights = "C:\\Users\\w.pt"', "single quotes"),
    ],
)
def test_a_bad_recipe_names_its_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(BadInputError, match=f"mine.toml.*{re.escape(message)}"):
        read_recipe(write(tmp_path, f'source = "resnet18"\n{text}'))


def test_every_key_is_documented_and_open_to_the_api():
    page = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
    assert [key for key in OPTIONS if f"`{key}`" not in page and f"`[{key}]`" not in page] == []
    others = {key for key, option in OPTIONS.items() if "export" not in option.commands}
    assert others == {"source", "json", "max_new_tokens", "compile_cache"}


@pytest.mark.parametrize(
    "line",
    [
        'inputs = ["input:1x3x8x8"]',
        'inputs = "1x3x8x8"',
        'inputs = "1X3X8X8"',
        "inputs = [1, 3, 8, 8]",
        "inputs = [[1, 3, 8, 8]]",
        'inputs = ["input:[1, 3, 8, 8]"]',
        'inputs = [{ name = "input", shape = [1, 3, 8, 8] }]',
        "[inputs]\ninput = [1, 3, 8, 8]",
        '[inputs]\ninput = "1x3x8x8"',
    ],
)
def test_shapes_as_people_type_them(tmp_path, line):
    recipe = read_recipe(write(tmp_path, f'source = "resnet18"\n{line}'))
    assert list(map(str, recipe.inputs)) == ["input:1x3x8x8"]


def test_enumerated_values_in_any_letter_case(tmp_path):
    text = (
        'source = "resnet18"\nweights = "Random"\ntarget = "ROCm-7.2"\nallow_warnings = "NMS-padded-output"'
    )
    recipe = read_recipe(write(tmp_path, text))
    assert (recipe.weights, recipe.target, recipe.allow_warnings) == (
        "random",
        "rocm-7.2",
        ("nms-padded-output",),
    )


@pytest.mark.parametrize(
    ("source", "is_path"),
    [
        ("a/net.py:build", True),
        ("model.keras", True),
        ("./served", True),
        ("pkg.mod:build", False),
        ("timm:a.b", False),
    ],
)
def test_a_source_that_is_a_path_is_relative_to_the_recipe(tmp_path, source, is_path):
    found = read_recipe(write(tmp_path, f'source = "{source}"')).source
    assert found == (str(tmp_path / source) if is_path else source)
