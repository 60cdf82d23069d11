"""Whether rocBLAS would find each product's operands, from the listing of a compiled program.

MIGraphX describes a tensor to rocBLAS by one batch stride and one leading dimension. Some layouts cannot be
described so, and it does not notice. test_library_calls.py holds this against the real calls.
"""

import math
import re

import numpy as np

_STEP = re.compile(r"^(\S+) = (.*) -> \w+, \{([\d, ]+)\}, \{([\d, ]+)\}", re.MULTILINE)


def misread_operand(listing):
    """Describes the first one, if there is one."""
    layouts = {}
    for name, step, *numbers in _STEP.findall(listing):
        layouts[name] = _normalised(*(tuple(map(int, each.split(","))) for each in numbers))
        if step.startswith(("gpu::gemm", "gpu::quant_gemm")):
            operands = [layouts[each] for each in step[step.rindex("(") + 1 : -1].split(",")]
            for layout, (batch, leading, is_turned) in zip(operands, described(operands), strict=True):
                if leading < layout[0][-2 if is_turned else -1]:
                    return f"rocBLAS refuses the leading dimension {leading} for {layout}"
                if not _agree(layout, batch, leading, is_turned):
                    return f"rocBLAS reads {layout} by the strides {batch} and {leading}"
    return None


def described(operands):
    """For each operand its batch stride, its leading dimension and whether it is transposed."""
    (sizes, strides), (_, weights) = operands[:2]
    is_merged = math.prod(sizes[:-2]) > 1 and weights[-3] == 0 and strides == _packed(sizes)
    for at, (sizes, strides) in enumerate(operands):
        is_turned = at < 2 and _is_transposed(sizes, strides)
        leading = strides[-1 if is_turned else -2]
        batch = leading * sizes[-2] if is_merged and at != 1 else (0, *strides)[-3]
        yield batch, leading, is_turned


def _agree(layout, batch, leading, is_turned):
    sizes, strides = layout
    real = np.tensordot(strides, np.indices(sizes), 1).reshape(-1, *sizes[-2:])
    steps = (batch, 1, leading) if is_turned else (batch, leading, 1)
    return np.array_equal(real, np.tensordot(steps, np.indices(real.shape), 1))


def _is_transposed(sizes, strides):
    moving = [each for each in strides if each]
    if moving != sorted(moving, reverse=True):
        return strides[-1] != 1
    pairs = list(zip(strides, sizes, strict=True))
    return 0 not in strides and strides != _packed(sizes) and pairs != sorted(pairs, reverse=True)


def _normalised(sizes, strides):
    is_standard = all(size == 1 or a == b for size, a, b in zip(sizes, strides, _packed(sizes), strict=True))
    return sizes, _packed(sizes) if is_standard else strides


def _packed(sizes):
    return tuple(math.prod(sizes[at + 1 :]) for at in range(len(sizes)))
