"""One row of a report, and the words for where a result comes from."""

from dataclasses import dataclass

BASES = {
    "cpu": "run on the CPU, not on an AMD GPU",
    "emulated": "{precision} emulated on the CPU, not run on an AMD GPU",
    "reference": "run on MIGraphX's CPU reference kernels, not on an AMD GPU",
    "observed": "observed on the {provider} provider",
}


@dataclass(frozen=True)
class Section:
    """`passed` is None for plain information."""

    title: str
    passed: bool | None
    lines: list[str]
