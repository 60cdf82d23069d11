"""Recognise, by their first bytes, the files that people mistake for an ONNX model."""

import re

HEAD_BYTES = 512

_EXPORT = "Export it to ONNX first."
_DOWNLOAD = "The download went wrong: fetch the file itself, not the page that shows it."

LFS_POINTER = b"version https://git-lfs"
# (pattern at the start of the file, what the file is, what to do)
_SIGNATURES = (
    (LFS_POINTER, "a Git LFS pointer", "Fetch the real file with: git lfs pull"),
    (rb"PK\x03\x04.*(data\.pkl|/data/|constants\.pkl)", "a PyTorch checkpoint", _EXPORT),
    (rb"PK\x03\x04", "a zip archive, such as a PyTorch or Keras file", "Unpack it, or export it to ONNX."),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint", _EXPORT),
    (rb'....\x00\x00\x00\x00\{\s*"', "a safetensors file, which holds weights but no graph", _EXPORT),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model", _EXPORT),
    (rb"....TFL3", "a TensorFlow Lite model", _EXPORT),
    (rb"....ORTM", "a model in ONNX Runtime's own .ort format", "Give the .onnx file that it was made from."),
    (rb"GGUF", "a GGUF file", "Export the original model to ONNX."),
    (rb"\x93NUMPY", "a NumPy array", "Give the .onnx file."),
    (rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh[1-9]|.{257}ustar", "an archive", "Unpack it first."),
    (rb"\x89PNG|\xff\xd8\xff", "an image", "Give the .onnx file."),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)", "an HTML or XML page", _DOWNLOAD),
    (rb"\s*(<\s*)?ir_version\s*:", "ONNX's text form", "Save it in the binary form with onnx.save."),
    (rb'\s*\{\s*"', "a JSON file", "Give the .onnx file."),
)


def recognise(head: bytes) -> tuple[str, str] | None:
    """What a file that starts with these bytes is, and what to do about it."""
    return next(((kind, fix) for start, kind, fix in _SIGNATURES if re.match(start, head, re.DOTALL)), None)
