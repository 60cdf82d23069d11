"""Patterns on which MIGraphX's GPU compiler throws or aborts while it moves reshapes and broadcasts about."""

from collections.abc import Callable

from convert.graph.flow import Node
from convert.targets.migraphx.compiler.broadcasts import (
    merged_constants,
    moved_expansion,
    repeating_resize,
    two_broadcasts,
)
from convert.targets.migraphx.compiler.concats import mixed_types, nested_concat, repeats
from convert.targets.migraphx.compiler.products import quantized_number, reducing_einsum, reshaped_vector
from convert.targets.migraphx.compiler.reductions import regrouped_axes, regrouped_norm, spread_reduction
from convert.targets.migraphx.compiler.unknown_shapes import picked_number, shapeless_loop
from convert.targets.migraphx.compiler.views import (
    padded_view,
    reflected_view,
    reversed_view,
    sliced_blocks,
    thin_input,
    thin_view,
)
from convert.targets.migraphx.fusion import BROADCASTING, REDUCING
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

RULES: dict[str, Callable[[Node, ParserView], Finding | None]] = {
    **dict.fromkeys((*BROADCASTING, "Where"), two_broadcasts),
    **dict.fromkeys(REDUCING, spread_reduction),
    "Concat": lambda node, view: mixed_types(node, view) or repeats(node, view) or nested_concat(node, view),
    "Tile": repeats,
    "Gemm": reshaped_vector,
    "MatMul": lambda node, view: reshaped_vector(node, view) or padded_view(node, view),
    **dict.fromkeys(["Squeeze", "Transpose", "Unsqueeze"], thin_view),
    **dict.fromkeys(
        ["Flatten", "Reshape"], lambda node, view: thin_view(node, view) or regrouped_axes(node, view)
    ),
    **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose"], thin_input),
    **dict.fromkeys(["MatMulInteger", "QLinearMatMul"], quantized_number),
    "Einsum": reducing_einsum,
    "Expand": moved_expansion,
    **dict.fromkeys(["Resize", "Upsample"], repeating_resize),
    "BatchNormalization": merged_constants,
    "GatherND": picked_number,
    "GroupNormalization": regrouped_norm,
    "Loop": shapeless_loop,
    "Pad": reflected_view,
    "ReverseSequence": reversed_view,
    "DepthToSpace": regrouped_axes,
    "SpaceToDepth": lambda node, view: sliced_blocks(node, view) or regrouped_axes(node, view),
}
