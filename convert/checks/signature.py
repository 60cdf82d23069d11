"""Whether one file can stand in for another: the same inputs and outputs."""

from dataclasses import replace
from pathlib import Path

import onnx

from convert.errors import BadInputError
from convert.graph.input_spec import Port
from convert.graph.signature import inputs_of, outputs_of
from convert.results.parity import Diagnosis, ParityFailure, ParityResult

_FLOATS = {"float16", "float32"}
_OTHER_SIGNATURE = Diagnosis(
    None,
    None,
    "A program that is written for the reference would read this model's outputs wrongly.",
    "Give the outputs the reference's types and order.",
)


def check_same_inputs(mine: list[Port], theirs: list[Port], path: Path, against: Path) -> None:
    def kinds(ports: list[Port]) -> dict[str, str]:
        return {port.name: "float" if port.dtype in _FLOATS else port.dtype for port in ports}

    if kinds(mine) != kinds(theirs):
        raise BadInputError(
            f"{path} takes {', '.join(map(str, mine))}, but {against} takes {', '.join(map(str, theirs))}.",
            "Two files can be compared when their inputs have the same names and types. "
            "--set gives a value to an input that only the reference has.",
        )


def with_signature_checked(
    parity: ParityResult, model: onnx.ModelProto, other: onnx.ModelProto
) -> ParityResult:
    """Values are compared as numbers and by name, which would hide another type or order."""
    mine, theirs = ({port.name: port for port in outputs_of(each)} for each in (model, other))
    failures = [
        ParityFailure("signature-mismatch", name, None, f"its type is {port.dtype}, not {theirs[name].dtype}")
        for name, port in mine.items()
        if name in theirs
        and len(types := {port.dtype, theirs[name].dtype} - {"unknown"}) > 1
        and types != _FLOATS
    ]
    if mine.keys() == theirs.keys() and list(mine) != list(theirs):
        detail = f"the outputs come as {', '.join(mine)}, not as {', '.join(theirs)}"
        failures.append(ParityFailure("signature-mismatch", "", None, detail))
    inputs = {port.name: port for port in inputs_of(other)}
    pairs = [(port, inputs[port.name]) for port in inputs_of(model)]
    changed = [(new, old) for new, old in pairs if (new.dtype, new.is_static) != (old.dtype, old.is_static)]
    changed += [
        (port, theirs[name])
        for name, port in mine.items()
        if name in theirs and {port.dtype, theirs[name].dtype} == _FLOATS
    ]
    notes = [f"The model has {new} where the reference has {old}." for new, old in changed]
    return replace(
        parity,
        passed=parity.passed and not failures,
        failures=[*parity.failures, *failures],
        diagnosis=parity.diagnosis or (_OTHER_SIGNATURE if failures else None),
        notes=[*parity.notes, *notes],
    )
