"""Pretrained models in INT8 and BF16."""

import csv

import numpy as np
import pytest

import convert
from tests.accuracy.real_data import REVIEWS, crops
from tests.amd.gpu_program import compiled

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "convolutions"), [("resnet18", 20), ("resnet50", 53)])
def test_resnets_are_small_and_fused(workdir, name, convolutions):
    result = convert.export(name, precision="int8", samples=crops(workdir / "crops", 64))
    assert result.passed and result.manifest["size"]["bytes"] <= 0.35 * result.manifest["size"]["fp32_bytes"]
    assert compiled(result.model).count("quant_convolution") >= 0.8 * convolutions
    if name == "resnet18":
        others = crops(workdir / "others", 24, seed=1)
        models = result.bundle, convert.export(name).bundle
        sides = ([each.outputs["logits"][0] for each in convert.run(it, others)] for it in models)
        assert np.mean([np.corrcoef(*pair)[0, 1] for pair in zip(*sides, strict=True)]) >= 0.988


def test_distilbert_passes_in_int8(workdir):
    with (workdir / "reviews.csv").open("w") as file:
        csv.writer(file).writerows([("text", "label"), *REVIEWS])
    source = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    result = convert.export(source, precision="int8", data="reviews.csv")
    assert result.passed and result.manifest["int8"]["weight_share"] > 0.75
    # The query, the key and the value of a layer become one product.
    assert compiled(result.model).count("quant_gemm") >= result.manifest["int8"]["layers"] - 12


def test_flan_t5_passes_in_bf16(workdir):
    result = convert.export("hf:google/flan-t5-small", precision="bf16")
    assert result.passed and result.manifest["bf16"]["weight_share"] >= 0.95
