"""What MIGraphX's real GPU compiler makes of a model, in counts. Nothing is run."""

import math
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.amd.real_migraphx import driver

_INSTRUCTION = re.compile(r"^(\S+) = ([@\w:]+)(.*) -> (.*)$", re.MULTILINE)
_TENSOR = re.compile(r"([a-z\d]+)_type, \{(.*?)\}, \{(.*?)\}")
_BYTES = {"half": 2, "float": 4, "double": 8, "bool": 1}
_NO_KERNELS = ("gpu::set_stream", "gpu::record_event", "gpu::wait_event", "gpu::loop")


class CompileError(Exception):
    pass


@dataclass(frozen=True)
class Program:
    kernels: list[str]
    moved: int  # bytes read and written
    scratch: int
    constants: int

    def count(self, word):
        return sum(word in kernel for kernel in self.kernels)


def compiled(file):
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "program")
        done = driver("compile", "--onnx", file, "--gpu", "--disable-fast-math", "--text", "-o", listing)
        if done.returncode:
            raise CompileError(done.stderr.strip()[-300:])
        instructions = _INSTRUCTION.findall(listing.read_text())
    sizes = {name: sum(map(_size, _TENSOR.findall(shape))) for name, _, _, shape in instructions}
    kernels, moved = [], 0
    for name, operator, rest, _ in instructions:
        if (operator.startswith("gpu::") and operator not in _NO_KERNELS) or operator in (
            "hip::copy",
            "hip::fill",
        ):
            kernels.append(symbol[1] if (symbol := re.search(r"symbol_name=(\w+)", rest)) else operator)
            # The last argument is the buffer that it writes. A gather reads only what it picks.
            *read, _ = (sizes.get(each, 0) for each in re.findall(r"\(([^()]*)\)", rest)[-1].split(","))
            if kernels[-1].startswith("gather"):
                read[0] = min(read[0], sizes[name])
            moved += sum(read) + sizes[name]

    def total(*operators):
        return sum(sizes[name] for name, operator, _, _ in instructions if operator in operators)

    return Program(
        kernels, moved, total("hip::hip_allocate_memory"), total("hip::hip_copy_literal", "@literal")
    )


def _size(tensor):
    """An axis that is broadcast takes no room."""
    kind, lengths, strides = tensor
    sides = (
        int(n) for n, step in zip(lengths.split(","), strides.split(","), strict=True) if step.strip("0 ")
    )
    return math.prod(sides) * (_BYTES.get(kind) or int(re.search(r"\d+", kind)[0]) // 8)
