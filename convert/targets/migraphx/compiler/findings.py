"""How a fault of the GPU compiler is reported."""

from convert.targets.reasons import Finding, Hazard

COPY = "Copy its result with a Gather first."
COPY_INPUT = "Copy its input with a Gather first."
NEGATE_INPUT = "Negate its input twice, which keeps the steps apart."


def fails(what: str, fix: str, *, is_seen: bool = True) -> Finding:
    code = Hazard.GPU_COMPILE_FAILS if is_seen else Hazard.GPU_COMPILE_MAY_FAIL
    return Finding(code, f"MIGraphX's GPU compiler can fail on {what}", fix)


def may_fail(what: str, fix: str = COPY_INPUT) -> Finding:
    return fails(what, fix, is_seen=False)


def miscompiled(detail: str, fix: str, *, is_seen: bool = True) -> Finding:
    """`detail` says what the compiler does, which gives other values and mostly no error."""
    if is_seen:
        return Finding(Hazard.MISCOMPILED, f"MIGraphX's GPU compiler {detail}", fix)
    return Finding(Hazard.MAY_BE_MISCOMPILED, f"in some such graphs, MIGraphX's GPU compiler {detail}", fix)
