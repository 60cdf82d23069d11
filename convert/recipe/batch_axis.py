"""Which of the inputs that a user has stated have a batch axis."""

from collections.abc import Sequence

from convert.graph.input_spec import InputSpec


def batched(inputs: Sequence[InputSpec]) -> list[str]:
    """Those that begin with the same size as the first that has rows.

    Beside that one, a single float is a setting for all rows, such as a gain.
    """
    ranked = [spec for spec in inputs if spec.shape]
    if (lead := next((spec for spec in ranked if spec.shape[1:]), None)) is not None:
        ranked = [spec for spec in ranked if spec.shape != (1,) or "int" in (spec.dtype or "")]
    return [spec.name for spec in ranked if spec.shape[0] == (lead or ranked[0]).shape[0]]
