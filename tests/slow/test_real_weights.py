import numpy as np
import onnx
import pytest

import convert
from benchmarks.rewrites import MODELS, TARGET, export_with_defaults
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
@pytest.mark.parametrize(
    "source", ["hf:google-bert/bert-base-uncased", "hf:facebook/dinov2-small", "hf:facebook/detr-resnet-50"]
)
def test_passes_on_the_gpu_with_half_of_the_weight_bytes_in_fp16(source, fp16, needs_hub, workdir):
    needs_hub(source)
    result = convert.export(source, fp16=fp16, target="ort-1.27-migraphx")
    assert (result.passed, result.audit.outcome) == (True, "gpu")
    assert not fp16 or result.manifest["fp16"]["weight_share"] >= 0.5


@pytest.mark.parametrize("name", ["BERT-base", "DeepLabV3", "RT-DETR"])
def test_pytorchs_default_export_is_mended(name, needs_hub, workdir):
    source, weights = MODELS[name]
    if weights is None:
        needs_hub(source)
    model, samples = export_with_defaults(*MODELS[name], workdir)
    assert not convert.audit(model, target=TARGET).passed
    for fp16 in (False, True):
        result = convert.optimize(model, samples=samples, fp16=fp16, target=TARGET)
        assert (result.passed, result.audit.outcome) == (True, "gpu")
        assert not fp16 or result.manifest["fp16"]["weight_share"] >= 0.5
        # The provider claims such a Resize, and only MIGraphX's parser refuses it.
        nodes = onnx.load(result.model, load_external_data=False).graph.node
        assert result.opset < 18 or not any(node.op_type == "Resize" and node.input[3:] for node in nodes)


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
