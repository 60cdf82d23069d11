"""The precisions that a model can be converted to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    name: str
    element_type: str  # ONNX's name for it
    tolerance: float  # the default limit on max|difference| / max|reference|; for INT8, on the noise
    least_opset: int = 7  # ONNX Runtime loads nothing older
    stage: str | None = None  # the module in convert.pipeline.stages that converts an FP32 model to it
    least_migraphx: tuple[int, int] | None = None  # None where the ROCm provider computes in it too

    def __str__(self) -> str:
        return self.name.upper()

    @property
    def is_emulated(self) -> bool:
        """The CPU provider computes every float in FP32, so a narrower one has to be emulated there."""
        return self.element_type != "FLOAT"


FP32 = Precision("fp32", "FLOAT", 1e-4)
FP16 = Precision("fp16", "FLOAT16", 2e-2, stage="fp16")
# Conv and the pools take BF16 from opset 22, and a scale for each channel needs opset 13.
BF16 = Precision("bf16", "BFLOAT16", 0.1, 22, "fp16", (2, 13))
INT8 = Precision("int8", "INT8", 0.2, 13, "int8", (2, 8))
HALVES = (FP16, BF16)
PRECISIONS = {each.name: each for each in (FP32, *HALVES, INT8)}
USUAL_FP16_SHARE = 0.5  # of the weight bytes; with less, few would call it an FP16 model


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=lambda each: each.tolerance)
