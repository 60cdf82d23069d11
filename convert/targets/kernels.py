"""Kernel lookup for the ROCm and CPU providers, and what a kernel refuses once it has been chosen."""

from collections.abc import Mapping, Sequence

from convert.graph.flow import Node
from convert.targets.advice import EVALUATION_MODE, LOWER_OPSET, allow_flag, replace_or_allow
from convert.targets.reasons import Finding, Reason
from convert.targets.registry import Target
from convert.targets.tables import Kernel, cpu_kernels, qualified, rocm_kernels

_USUAL_TYPES = ("float", "int32", "int64")


def bound_types(node: Node) -> dict[str, str]:
    """The type of each constraint. Only the first value that uses a constraint is looked at."""
    bound: dict[str, str] = {}
    if node.operator:
        for formals, values in ((node.operator.inputs, node.inputs), (node.operator.outputs, node.outputs)):
            for position, value in enumerate(values if formals else ()):
                if value and value.type:
                    bound.setdefault(formals[min(position, len(formals) - 1)], value.type)
    return bound


def cpu_kernel(target: Target, node: Node, *, widened: bool = False) -> Kernel | None:
    """With `widened`, as if its float16 values were float32."""
    types = bound_types(node)
    if widened:
        types = {name: "float" if kind == "float16" else kind for name, kind in types.items()}
    return _first_match(cpu_kernels(target, qualified(node.domain, node.op)), node, types)


def rocm_kernel(target: Target, node: Node) -> Kernel | Finding:
    """The kernel with which the ROCm provider would claim a node, or why it does not."""
    kernels = rocm_kernels(target, qualified(node.domain, node.op))
    types = bound_types(node)
    if kernel := _first_match(kernels, node, types):
        if node.is_op("Cast") and node.output.type == "string":
            return _mode(node, "the ROCm provider does not cast to string")
        if node.is_op("ArgMax", "ArgMin") and node.attribute("select_last_index"):
            return _mode(node, "the ROCm provider declines select_last_index")
        # These branches test the node's name, not its operator. The audit cannot know the GPU.
        if target.rocm_kernels in ("6.4", "7.0") and "GroupQueryAttention" in node.name:
            detail = "on gfx11 and gfx12 GPUs, the ROCm provider declines a node named GroupQueryAttention"
            return Finding(Reason.MODE_NOT_SUPPORTED, detail, f"For any other GPU: {allow_flag(node.op)}")
        return kernel
    if not kernels:
        return Finding(Reason.NO_KERNEL, "the ROCm provider has no kernel for it", replace_or_allow(node.op))
    if versioned := [kernel for kernel in kernels if node.version in kernel.versions]:
        refused, fix = _refused_types(versioned, types)
        return Finding(Reason.NO_KERNEL_FOR_TYPE, f"the ROCm provider has no kernel for {refused}", fix)
    newest = max(kernel.versions[-1] for kernel in kernels)
    detail = f"the ROCm provider has no kernel for the version that opset {node.version} brought"
    fix = f"Add --opset {newest} to convert export or convert optimize."
    if newest < node.version:
        fix = (
            LOWER_OPSET
            if node.version > 17
            else f"Use --opset {node.version - 1}, or allow it with --allow-cpu."
        )
    return Finding(Reason.NO_KERNEL_FOR_OPSET, detail, fix)


def no_provider(target: Target, node: Node) -> Finding:
    kernels = cpu_kernels(target, qualified(node.domain, node.op))
    if versioned := [kernel for kernel in kernels if node.version in kernel.versions]:
        refused, fix = _refused_types(versioned, bound_types(node))
        return Finding(Reason.NO_PROVIDER, f"no provider, not even the CPU's, runs it on {refused}", fix)
    if kernels:
        detail = f"no provider, not even the CPU's, runs the version that opset {node.version} brought"
        return Finding(Reason.NO_PROVIDER, detail, "Add --opset 17 to convert export or convert optimize.")
    return Finding(
        Reason.NO_PROVIDER, "no provider, not even the CPU's, runs it", "Replace it in the source model."
    )


def kernel_refusal(provider: str, node: Node) -> Finding | None:
    """A kernel is chosen by version and type alone. An attribute that it then refuses is an error."""
    found = None if provider == "migraphx" else _refused_attribute(provider == "rocm", node)
    if found is None:
        return None
    kernel = "the ROCm kernel" if provider == "rocm" else "the CPU kernel"
    return Finding(Reason.KERNEL_REJECTS, f"{kernel} refuses {found[0]}", found[1])


def _refused_attribute(on_rocm: bool, node: Node) -> tuple[str, str] | None:
    match node.op:
        case "RNN" | "GRU" | "LSTM" if node.attribute("layout"):
            return "layout=1", "Make the sequence the first axis in the source model."
        case "BatchNormalization" if on_rocm and node.attribute("training_mode"):
            return "training mode", EVALUATION_MODE
        case "LRN" if node.attribute("size", 1) % 2 == 0:
            return "an even size", "Use an odd size in the source model."
        case "Resize" if node.attribute("antialias") and node.attribute("mode") == "nearest":
            return "antialias in nearest mode", "Set antialias=False in the source model."
        case "FusedConv" if on_rocm and node.attribute("activation") != "Relu":
            return "any activation but Relu", "Use the model as it was before ONNX Runtime optimised it."
        case "AveragePool" | "MaxPool" | "LpPool":
            sides = zip(node.attribute("pads", []), 2 * node.attribute("kernel_shape", []), strict=False)
            if any(pad >= kernel for pad, kernel in sides):
                return "pads as large as its window", "Pad with a separate node in the source model."
    return None


def _first_match(kernels: Sequence[Kernel], node: Node, types: Mapping[str, str]) -> Kernel | None:
    return next((kernel for kernel in kernels if kernel.takes(node.version, types)), None)


def _refused_types(kernels: Sequence[Kernel], types: Mapping[str, str]) -> tuple[str, str]:
    """The types that no kernel takes, and the fix."""
    taken = {name: {kind for kernel in kernels for kind in kernel.types.get(name, ())} for name in types}
    for name, kind in types.items():
        if taken[name] and kind not in taken[name]:
            choices = [choice for choice in _USUAL_TYPES if choice in taken[name]] or sorted(taken[name])
            return kind, f"In the source model, cast that to {' or '.join(choices[:2])}."
    mixed = dict.fromkeys(kind for name, kind in types.items() if taken[name])
    return " with ".join(mixed), "In the source model, cast its inputs to one type."


def _mode(node: Node, detail: str) -> Finding:
    return Finding(Reason.MODE_NOT_SUPPORTED, detail, replace_or_allow(node.op))
