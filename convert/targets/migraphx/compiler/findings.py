"""How a failure of the GPU compiler is reported."""

from convert.targets.reasons import Finding, Hazard

COPY = "Copy its result with a Gather first."
COPY_INPUT = "Copy its input with a Gather first."


def fails(what: str, fix: str, *, is_seen: bool = True) -> Finding:
    code = Hazard.GPU_COMPILE_FAILS if is_seen else Hazard.GPU_COMPILE_MAY_FAIL
    return Finding(code, f"MIGraphX's GPU compiler can fail on {what}", fix)


def may_fail(what: str, fix: str = COPY_INPUT) -> Finding:
    return fails(what, fix, is_seen=False)
