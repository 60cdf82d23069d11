"""onnxruntime.quantization, set to write the form that MIGraphX fuses."""

import logging
import tempfile
from pathlib import Path

from convert.errors import ConversionError, brief, require
from convert.graph.quantization import PRODUCTS
from convert.graph.store import StoredModel, adopt_model
from convert.system.arrays import Arrays

_OPTIONS = {
    "ActivationSymmetric": True,
    "WeightSymmetric": True,
    "QuantizeBias": False,
    "OpTypesToExcludeOutputQuantization": list(PRODUCTS),
}


def quantized(model: StoredModel, feed: Arrays) -> StoredModel:
    """Symmetric int8 before each product, with a scale for each output channel and the ranges of the feed."""
    library, feeds = require("onnxruntime.quantization", "cpu"), iter([feed])
    reader = type("Reader", (library.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
    with tempfile.TemporaryDirectory(dir=model.folder) as folder:
        file, level = Path(folder, "quantized.onnx"), logging.root.manager.disable
        logging.disable(logging.WARNING)  # it advises a preprocessing that our stages have done
        try:
            library.quantize_static(
                model.save(),
                file,
                reader,
                op_types_to_quantize=list(PRODUCTS),
                per_channel=True,
                use_external_data_format=True,
                extra_options=dict(_OPTIONS),
            )
        except (OSError, MemoryError):
            raise
        except Exception as error:  # it raises anything
            cause = f"onnxruntime.quantization failed: {brief(error)}"
            raise ConversionError(cause, "Use --fp16, or another release of ONNX Runtime.") from error
        finally:
            logging.disable(level)
        return adopt_model(file, model.folder)
