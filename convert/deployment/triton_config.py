"""The config.pbtxt of one graph, for AMD's build of Triton's ONNX Runtime back end."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from google.protobuf.text_encoding import CEscape

from convert.errors import BadInputError
from convert.graph.input_spec import DTYPES, Port
from convert.system.arrays import Arrays

CONFIG, LABELS, WARM_UP = "config.pbtxt", "labels.txt", "warmup"
_TYPES = {name: f"TYPE_{name.upper().replace('FLOAT', 'FP')}" for name in DTYPES} | {"object": "TYPE_STRING"}


@dataclass(frozen=True)
class TritonModel:
    name: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    max_batch: int  # 0 where Triton does not batch
    labels: Mapping[str, Sequence[str]]  # by output
    sample: Arrays
    parameters: Mapping[str, str]  # of the accelerator

    def files(self) -> dict[str, bytes]:
        """Those that all its versions share."""
        files = {CONFIG: "".join(f"{line}\n" for line in self._lines()).encode()}
        for at, port in enumerate(self.inputs):
            files[f"{WARM_UP}/input{at}"] = _raw(self._row(port), port.dtype)
        for labels in self.labels.values():
            files[LABELS] = "".join(f"{' '.join(each.split())}\n" for each in labels).encode(errors="replace")
        return files

    def _row(self, port: Port) -> np.ndarray:
        return np.asarray(self.sample[port.name][0] if self.max_batch else self.sample[port.name])

    def _lines(self) -> Iterator[str]:
        yield from (
            f"name: {_quoted(self.name)}",
            'backend: "onnxruntime"',
            f"max_batch_size: {self.max_batch}",
        )
        for kind, ports in (("input", self.inputs), ("output", self.outputs)):
            for port in ports:
                labels = f" label_filename: {_quoted(LABELS)}" * (
                    kind == "output" and port.name in self.labels
                )
                yield f"{kind} {{ name: {_quoted(port.name)} {self._type_and_shape(port)}{labels} }}"
        yield from ["dynamic_batching { }"] * bool(self.max_batch)
        yield "instance_group { kind: KIND_GPU count: 1 }"
        yield "optimization { execution_accelerators { gpu_execution_accelerator {"
        yield '  name: "migraphx"'
        yield "  # The file is in its final precision. Another mode would also narrow the nodes kept in FP32."
        for key, value in {"precision_mode": "FP32", **self.parameters}.items():
            yield f"  parameters {{ key: {_quoted(key)} value: {_quoted(value)} }}"
        yield from ("} } }", "model_warmup {", '  name: "sample"', "  batch_size: 1")
        for at, port in enumerate(self.inputs):
            dims = list(self._row(port).shape) or [1]
            value = f'data_type: {_TYPES[port.dtype]} dims: {dims} input_data_file: "input{at}"'
            yield f"  inputs {{ key: {_quoted(port.name)} value {{ {value} }} }}"
        yield "}"

    def _type_and_shape(self, port: Port) -> str:
        if port.dtype not in _TYPES or not port.shape or 0 in port.shape:
            cause = f"Triton cannot serve {port}: it takes no scalar, and nothing empty or of unknown rank."
            raise BadInputError(
                cause, "Give it an axis of size 1, or turn an input into a constant with --set."
            )
        dims = [size if isinstance(size, int) else -1 for size in port.shape[bool(self.max_batch) :]]
        return f"data_type: {_TYPES[port.dtype]} dims: {dims or '[1] reshape { shape: [] }'}"


def _quoted(text: str) -> str:
    escaped = CEscape(text.encode(errors="replace"), as_utf8=False)
    return f'"{escaped}"'


def _raw(array: np.ndarray, dtype: str) -> bytes:
    if dtype != "object":
        return array.astype(dtype).tobytes()
    return b"".join(len(it).to_bytes(4, "little") + it for it in (str(each).encode() for each in array.flat))
