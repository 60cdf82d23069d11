"""The operator and kernel tables in `data/`, each read when it is first needed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from convert.targets.registry import Target, Version


@dataclass(frozen=True, eq=False)
class Kernel:
    """One registration: the schema versions and types that it takes, and what it keeps in CPU memory."""

    versions: range
    types: Mapping[str, frozenset[str]]
    cpu_inputs: frozenset[int]
    cpu_outputs: frozenset[int]

    def takes(self, version: int, bound_types: Mapping[str, str]) -> bool:
        return version in self.versions and all(
            bound_types[name] in allowed for name, allowed in self.types.items() if name in bound_types
        )


def qualified(domain: str, op_type: str) -> str:
    return op_type if domain in ("", "ai.onnx") else f"{domain}:{op_type}"


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def cpu_kernels(target: Target, operator: str) -> tuple[Kernel, ...]:
    return _kernels(f"cpu-kernels-{dotted(target.cpu_kernels or target.runtime)}", operator)


def rocm_kernels(target: Target, operator: str) -> tuple[Kernel, ...]:
    return _kernels(f"rocm-kernels-{target.rocm_kernels}", operator) if target.rocm_kernels else ()


def parser_operators(target: Target) -> frozenset[str]:
    """The operator names that MIGraphX's ONNX parser knows. It ignores domains."""
    return _added_up_to("migraphx-parser", dotted(target.migraphx)) if target.migraphx else frozenset()


def listed_operators(target: Target) -> frozenset[str]:
    """The operator names that the MIGraphX provider claims. It ignores domains too."""
    if target.provider_list is None:
        return parser_operators(target)
    return _added_up_to("migraphx-provider", target.provider_list)


def runtime_signature(target: Target, operator: str) -> tuple[list[str], list[str]] | None:
    """The inputs and outputs of an operator that ONNX Runtime adds to the standard, if it has it.

    Each is the name of a type constraint, followed by `=TYPE` when only one type is allowed.
    """
    first_release, signature = _operators("runtime-operators").get(operator, (None, ""))
    if first_release is None or tuple(map(int, first_release.split("."))) > target.runtime:
        return None
    inputs, _, outputs = signature.partition("->")
    return inputs.split(), outputs.split()


@cache
def read_table(name: str) -> dict[str, Any]:
    return json.loads((resources.files("convert.targets") / "data" / f"{name}.json").read_bytes())


@cache
def _operators(name: str) -> dict[str, Any]:
    table = read_table(name)
    inherited = _operators(table["extends"]) if "extends" in table else {}
    return inherited | table["operators"]


@cache
def _added_up_to(name: str, release: str) -> frozenset[str]:
    added = read_table(name)["added_in"]
    releases = list(added)
    return frozenset(op for each in releases[: releases.index(release) + 1] for op in added[each])


@cache
def _kernels(table: str, operator: str) -> tuple[Kernel, ...]:
    return tuple(map(_parse_kernel, _operators(table).get(operator) or ()))


def _parse_kernel(line: str) -> Kernel:
    """Read a line such as `13-18 T=float,float16 cpu_in=1`."""
    versions, *fields = line.split()
    first, _, last = versions.partition("-")
    types = {name: frozenset(values.split(",")) for name, values in (field.split("=") for field in fields)}
    cpu_inputs, cpu_outputs = (frozenset(map(int, types.pop(key, ()))) for key in ("cpu_in", "cpu_out"))
    return Kernel(range(int(first), int(last or first) + 1), types, cpu_inputs, cpu_outputs)
