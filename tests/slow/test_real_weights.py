import numpy as np
import onnx
import pytest

import convert
from tests.models import build, normal

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "source", ["hf:google/vit-base-patch16-224", "hf:distilbert/distilbert-base-uncased"]
)
def test_passes_with_nearly_all_weights_in_fp16(source, needs_hub, workdir):
    needs_hub(source)
    result = convert.export(source, fp16=True)
    assert result.passed
    assert result.manifest["fp16"]["weight_share"] >= 0.95


@pytest.mark.parametrize("fp16", [False, True])
def test_a_model_over_2_gb(workdir, fp16):
    width, layers = 8192, 9
    steps = "  ".join(f"t{layer + 1} = MatMul(t{layer}, w{layer})" for layer in range(layers))
    model = build(f"g (float[1,{width}] t0) => (float[1,{width}] t{layers}) {{ {steps} }}")
    weights = normal(width, width, scale=width**-0.5)
    with (workdir / "large.data").open("wb") as file:
        for layer in range(layers):
            tensor = model.graph.initializer.add(
                name=f"w{layer}", data_type=1, dims=weights.shape, data_location=1
            )
            for key, value in {
                "location": "large.data",
                "offset": file.tell(),
                "length": weights.nbytes,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
            np.roll(weights, layer).tofile(file)
    onnx.save(model, "large.onnx")

    result = convert.optimize("large.onnx", fp16=fp16)
    assert (result.passed, result.manifest["notes"]) == (True, [])
    assert ("model.onnx.data" in result.manifest["files"]) != fp16
    assert convert.validate(result.bundle).passed
    for path in (workdir / "large.data", *result.bundle.iterdir()):
        path.unlink()
