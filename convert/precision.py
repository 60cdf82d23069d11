"""The precisions that a model can be converted to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    name: str
    element_type: str  # ONNX's name for it
    tolerance: float  # the default limit on max|difference| / max|reference|
    least_opset: int = 7  # ONNX Runtime loads nothing older
    stage: str | None = None  # the module in convert.pipeline.stages that converts an FP32 model to it

    @property
    def is_emulated(self) -> bool:
        """The CPU provider computes every float in FP32, so a narrower one has to be emulated there."""
        return self.element_type != "FLOAT"


FP32 = Precision("fp32", "FLOAT", 1e-4)
FP16 = Precision("fp16", "FLOAT16", 2e-2, stage="fp16")
PRECISIONS = {each.name: each for each in (FP32, FP16)}
USUAL_FP16_SHARE = 0.5  # of the weight bytes; with less, few would call it an FP16 model


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=lambda each: each.tolerance)
