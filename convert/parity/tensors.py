"""Every intermediate tensor of a model for one sample, kept on disk so that memory stays bounded."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx

from convert.graph.store import StoredModel
from convert.runtime.cpu import OWN_CPU, Cpu
from convert.runtime.evaluate import runnable
from convert.system.arrays import Arrays

_ELEMENTS_PER_RUN = 1 << 28


class TensorDump(Mapping[str, np.ndarray]):
    def __init__(self, tensors: Iterable[tuple[str, np.ndarray]], scratch: Path) -> None:
        self._folder = tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)
        self._files: dict[str, Path] = {}
        self.sizes: dict[str, int] = {}
        for name, array in tensors:
            if array.dtype.kind in "fiub" and name not in self._files:
                self._files[name] = Path(self._folder.name, f"{len(self._files)}.npy")
                self.sizes[name] = array.size
                np.save(self._files[name], array)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.load(self._files[name])

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def close(self) -> None:
        self._folder.cleanup()


def tensors_of(model: StoredModel, feed: Arrays, cpu: Cpu = OWN_CPU) -> Iterator[tuple[str, np.ndarray]]:
    """The inputs and the node outputs of a typed model's top-level graph."""
    yield from feed.items()
    graph = model.proto.graph
    types = {value.name: value.type.tensor_type for value in (*graph.value_info, *graph.output)}
    groups: list[list[str]] = [[]]
    elements = 0
    for name in (
        name for node in graph.node for name in node.output if name in types and types[name].elem_type
    ):
        size = math.prod(max(dim.dim_value, 1) for dim in types[name].shape.dim)
        if groups[-1] and elements + size > _ELEMENTS_PER_RUN:
            groups.append([])
            elements = 0
        groups[-1].append(name)
        elements += size
    measured = runnable(model, cpu)
    for group in filter(None, groups):
        del measured.proto.graph.output[:]
        measured.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in group)
        for outputs in cpu.run(measured, [feed]):
            yield from outputs.items()
