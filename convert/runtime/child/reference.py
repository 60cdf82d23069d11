"""MIGraphX's own parser and CPU reference kernels, through its C API. It needs no GPU and no ONNX Runtime."""

from __future__ import annotations

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Callable

import numpy as np

_LIBRARY = "libmigraphx_c.so.3"
# In the order of migraphx_shape_datatype_t, where the first one's number depends on the release.
_TYPES = ("?", "f2", "f4", "f8", "u1", "i1", "u2", "i2", "i4", "i8", "u4", "u8")


class ReferenceSession:
    """A model on the reference kernels, as a job uses it. It is compiled for each new set of shapes."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._migraphx, self._model = Migraphx(), request["model"]
        self._names = request["reference"]["outputs"]
        self._is_fed = bool(request["reference"]["shapes"])  # else the file has to state them
        self._programs: dict[str, c_void_p] = {}
        self.facts: dict[str, Any] = {}
        self._program(request["reference"]["shapes"])

    def outputs(self, feed: Any) -> dict[str, np.ndarray]:
        arrays = self.prepared(feed)()
        if len(arrays) != len(self._names):
            raise RuntimeError(f"MIGraphX gives {len(arrays)} outputs, not {len(self._names)}")
        return dict(zip(self._names, arrays))

    def advancing(self) -> Callable[[Any], Any]:
        return self.outputs

    def prepared(self, feed: Any) -> Callable[[], list[np.ndarray]]:
        arrays = dict(feed)
        shapes = {name: list(array.shape) for name, array in arrays.items()}
        program = self._program(shapes if self._is_fed else {})
        return lambda: self._migraphx.run(program, arrays)

    def _program(self, shapes: dict[str, Any]) -> c_void_p:
        if (key := repr(sorted(shapes.items()))) not in self._programs:
            self._programs[key] = self._migraphx.compile(self._model, shapes)
        return self._programs[key]


class Migraphx:
    """No handle is freed: the process ends with its job."""

    def __init__(self) -> None:
        in_rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib", _LIBRARY)
        self._library = ctypes.CDLL(str(in_rocm) if in_rocm.exists() else _LIBRARY)
        third = self.get("shape_bytes", self.get("shape_create_scalar", c_int(3)), kind=c_size_t).value
        self._first_type = 1 if third == 4 else 2

    def call(self, name: str, *arguments: Any) -> None:
        if getattr(self._library, f"migraphx_{name}")(*arguments):
            raise RuntimeError(f"migraphx_{name} failed")  # the library has logged why

    def get(self, name: str, *arguments: Any, kind: Any = c_void_p) -> Any:
        result = kind()
        self.call(name, byref(result), *arguments)
        return result

    def parse(self, model: str, shapes: dict[str, tuple[int, ...]]) -> c_void_p:
        options = self.get("onnx_options_create")
        for name, shape in shapes.items():
            sizes = (c_size_t * len(shape))(*shape)
            self.call(
                "onnx_options_set_input_parameter_shape", options, name.encode(), sizes, c_size_t(len(shape))
            )
        return self.get("parse_onnx", os.fsencode(model), options)

    def compile(self, model: str, shapes: dict[str, tuple[int, ...]], target: str = "ref") -> c_void_p:
        program = self.parse(model, shapes)
        settings = self.get("compile_options_create")
        self.call("compile_options_set_fast_math", settings, False)  # as the provider does
        self.call("program_compile", program, self.get("target_create", target.encode()), settings)
        return program

    def run(self, program: c_void_p, feed: Any) -> list[np.ndarray]:
        shapes = self.get("program_get_parameter_shapes", program)
        names = (c_char_p * self.get("program_parameter_shapes_size", shapes, kind=c_size_t).value)()
        self.call("program_parameter_shapes_names", names, shapes)
        parameters, buffers = self.get("program_parameters_create"), []
        for name in names:
            shape = self.get("program_parameter_shapes_get", shapes, name)
            with np.errstate(over="ignore"):
                buffers.append(np.ascontiguousarray(feed[name.decode()], self._type_of(shape)))
            if buffers[-1].nbytes != self.get("shape_bytes", shape, kind=c_size_t).value:
                raise RuntimeError(f"MIGraphX reads the input {name.decode()} with another shape")
            argument = self.get("argument_create", shape, c_void_p(buffers[-1].ctypes.data))
            self.call("program_parameters_add", parameters, name, argument)
        results = self.get("program_run", program, parameters)
        count = self.get("arguments_size", results, kind=c_size_t).value
        return [self._array(self.get("arguments_get", results, c_size_t(at))) for at in range(count)]

    def _array(self, argument: c_void_p) -> np.ndarray:
        shape = self.get("argument_shape", argument)
        dtype, size = self._type_of(shape), self.get("shape_bytes", shape, kind=c_size_t).value
        data = ctypes.string_at(self.get("argument_buffer", argument), size) if size else b""
        strides = [stride * dtype.itemsize for stride in self._list("shape_strides", shape)]
        return np.ndarray(self._list("shape_lengths", shape) or [0], dtype, data, 0, strides or None).copy()

    def _list(self, name: str, shape: c_void_p) -> list[int]:
        count = c_size_t()
        return list(self.get(name, byref(count), shape, kind=POINTER(c_size_t))[: count.value])

    def _type_of(self, shape: c_void_p) -> np.dtype[Any]:
        position = self.get("shape_type", shape, kind=c_int).value - self._first_type
        if not 0 <= position < len(_TYPES):
            raise RuntimeError("an input or output has a type that NumPy lacks")
        return np.dtype(_TYPES[position])
