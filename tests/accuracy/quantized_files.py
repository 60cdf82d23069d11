"""A residual network, and what ONNX Runtime's own quantizer makes of it."""

import numpy as np
from onnxruntime import quantization

from tests.models import build, normal, save

FEEDS = normal(24, 1, 4, 6, 6, seed=5)
UNSIGNED = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QUInt8}
FORMS = {
    "default": {},
    "symmetric": {"per_channel": True, "extra_options": {"ActivationSymmetric": True}},
    "uint8": UNSIGNED,
    "mixed": {"activation_type": quantization.QuantType.QUInt8, "per_channel": True},
    "operators": UNSIGNED | {"quant_format": quantization.QuantFormat.QOperator},
}


def residual(opset=17, **changes):
    weights = {f"w{at}": normal(4, 4, 3, 3, seed=at, scale=0.2) for at in range(3)}
    weights |= {"b": normal(4, seed=7, scale=0.1), "table": normal(144, 8, seed=8, scale=0.1)}
    return build(
        """g (float[1,4,6,6] x) => (float[1,8] logits) {
            c0 = Conv<pads=[1,1,1,1]>(x, w0, b)  skip = Relu(c0)
            c1 = Conv<pads=[1,1,1,1]>(skip, w1)  r1 = Relu(c1)
            c2 = Conv<pads=[1,1,1,1]>(r1, w2, b)  sum = Add(c2, skip)
            flat = Flatten(sum)  logits = MatMul(flat, table) }""",
        opset,
        **weights | changes,
    )


def quantized_by_the_runtime(folder, form):
    feeds = iter([{"x": each} for each in FEEDS])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})
    quantization.quantize_static(
        save(residual(), folder / "float.onnx"), folder / f"{form}.onnx", reader(), **FORMS[form]
    )
    np.save(folder / "feeds.npy", FEEDS)
    return folder / f"{form}.onnx"
