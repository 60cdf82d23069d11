import onnx
import pytest

import convert
from convert.recipe.load import BUILT_IN

pytestmark = pytest.mark.slow

RECIPES = sorted(path.stem for path in BUILT_IN.glob("*.toml"))
BY_NAME = [
    "vit_b_16",
    "swin_t",
    "lraspp_mobilenet_v3_large",
    "deeplabv3_resnet50",
    "raft_small",
    "keras:ConvNeXtTiny",
]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", RECIPES + BY_NAME)
def test_passes_with_random_weights(name, precision, tmp_path):
    result = convert.export(name, weights="random", fp16=precision == "fp16", output=tmp_path / "bundle")

    assert result.passed, (result.audit.failures, result.parity.failures, result.parity.diagnosis)
    assert result.audit.outcome == "gpu"
    assert result.manifest["notes"] == [], "no exporter and no simplification was skipped"
    assert [entry.version for entry in onnx.load(result.model).opset_import] == [17]
    # RAFT needs the FP16 search, which promises half.
    least_share = 0.5 if name == "raft_small" else 0.95
    assert precision == "fp32" or result.manifest["fp16"]["weight_share"] > least_share
    result.model.unlink()  # the whole sweep would leave gigabytes behind
