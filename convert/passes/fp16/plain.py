"""onnxconverter-common's blanket conversion, with its defaults, for comparison."""

import warnings

import numpy as np
import onnx

from convert.errors import ConversionError, brief
from convert.graph.store import StoredModel, is_external, move_inline, store_model
from convert.graph.walk import all_tensors
from convert.graph.write import SINGLE_FILE_LIMIT
from convert.passes.postconditions import PassResult

_CLAMPED_ABOVE = 1e4
SAFE_MODE_FIX = "Use --fp16-mode safe, the default."


def convert_plainly(model: StoredModel, *, fp16_io: bool) -> PassResult:
    from onnxconverter_common import float16

    if model.size >= SINGLE_FILE_LIMIT:
        raise ConversionError("onnxconverter-common cannot convert a model over 2 GB.", SAFE_MODE_FIX)
    proto = model.copy().proto
    clamped = 0
    for tensor in all_tensors(proto):
        if is_external(tensor):
            move_inline(tensor, model.folder)
        if tensor.data_type == onnx.TensorProto.FLOAT:
            magnitudes = np.abs(onnx.numpy_helper.to_array(tensor))
            clamped += int(np.count_nonzero((magnitudes > _CLAMPED_ABOVE) & np.isfinite(magnitudes)))
    try:
        with warnings.catch_warnings(action="ignore"):  # one for each clamped tensor; the note counts them
            proto = float16.convert_float_to_float16(proto, keep_io_types=not fp16_io)
    except Exception as error:
        raise ConversionError(f"onnxconverter-common failed: {brief(error)}", SAFE_MODE_FIX) from error
    notes = [f"The plain conversion clamped {clamped:,} of the stored values to ±{_CLAMPED_ABOVE:,.0f}."]
    return PassResult(store_model(proto, model.folder), notes=notes if clamped else [])
