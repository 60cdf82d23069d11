"""Patterns on which MIGraphX's GPU compiler throws, aborts or errs while it rearranges a graph."""

from collections.abc import Callable, Sequence

from convert.graph.flow import Node
from convert.targets.migraphx.compiler import (
    blas,
    broadcast_axes,
    broadcasts,
    concats,
    forks,
    gathers,
    lookalikes,
    narrow_floats,
    offsets,
    products,
    promotion,
    quotients,
    reductions,
    scales,
    sequences,
    shuffles,
    siblings,
    slices,
    splits,
    unknown_shapes,
    views,
)
from convert.targets.migraphx.fusion import ARITHMETIC, BLOCKS, BROADCASTING, LINEAR_LAYERS, POOLS, REDUCING
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding, gravest

Rule = Callable[[Node, ParserView], Finding | None]

# Each pattern with its operators.
_PATTERNS: dict[Rule, Sequence[str]] = {
    unknown_shapes.picked_number: ["GatherND"],
    unknown_shapes.shapeless_comparison: ["GreaterOrEqual", "LessOrEqual"],
    unknown_shapes.shapeless_loop: ["Loop"],
    broadcasts.two_broadcasts: [*BROADCASTING, "Where"],
    broadcasts.ranked_number: ARITHMETIC,
    broadcasts.listed_number: [*ARITHMETIC, "Selu"],
    broadcasts.merged_constants: ["BatchNormalization"],
    broadcasts.moved_expansion: ["Expand"],
    broadcasts.one_hot_offset: ["OneHot"],
    broadcasts.repeating_resize: ["Resize", "Upsample"],
    concats.mixed_types: ["Concat"],
    concats.mixed_broadcasts: ["Concat"],
    concats.repeats: ["Concat", "Tile"],
    concats.nested_concat: ["Concat"],
    concats.shared_transpose: ["Concat"],
    concats.undone_transposes: ["Concat"],
    forks.rejoined_view: forks.NEED_A_LAYOUT,
    gathers.mistaken_gather: ["Gather", "GatherElements"],
    gathers.mistaken_resize: ["Resize", "Upsample"],
    products.quantized_number: ["MatMulInteger", "QLinearMatMul"],
    products.reducing_einsum: ["Einsum"],
    products.reshaped_vector: ["Gemm", "MatMul"],
    products.scaled_view: ["Gemm"],
    products.reshaped_rows: ["Gemm", "MatMul"],
    sequences.short_sequences: ["GRU", "LSTM", "RNN"],
    views.needless_step: ["Slice"],
    views.padded_view: ["Pad"],
    views.padded_broadcast: ["Pad"],
    views.reflected_view: ["Pad"],
    views.reversed_view: ["ReverseSequence"],
    views.sliced_blocks: ["SpaceToDepth"],
    splits.misread_split: ["Reshape", "SpaceToDepth"],
    views.staggered_axes: ["Reshape"],
    views.strided_pixels: ["LRN"],
    views.thin_blocks: BLOCKS,
    views.thin_input: ["Conv", "ConvInteger", "ConvTranspose", *POOLS],
    views.thin_view: ["Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"],
    views.dropped_batch: ["Flatten", "Reshape", "Squeeze"],
    views.gained_batch: ["Flatten", "Reshape", "Unsqueeze"],
    views.unsqueezed_norm: ["Unsqueeze"],
    views.unsqueezed_number: ["Unsqueeze"],
    reductions.regrouped_axes: [*BLOCKS, "Flatten", "Reshape"],
    reductions.pooled_bias: ["AveragePool"],
    reductions.transposed_regrouping: ["Transpose"],
    reductions.regrouped_norm: ["GroupNormalization"],
    reductions.spread_reduction: REDUCING,
    reductions.squeezed_position: ["ArgMax", "ArgMin"],
    blas.restored_batch: ["Gemm", "MatMul"],
    blas.thin_batch: list(blas.PRODUCTS),
    blas.thinned_batch: ["Slice", "Split"],
    blas.transposed_batch: ["Transpose"],
    broadcast_axes.joined_expansion: ["Expand"],
    broadcast_axes.merged_terms: [*ARITHMETIC, "BatchNormalization"],
    broadcast_axes.misplaced_expansion: ["Expand"],
    broadcast_axes.scaled_batches: ["Gemm", "MatMul"],
    broadcast_axes.spread_weights: ["MatMul"],
    products.expanded_operands: ["MatMul"],
    lookalikes.covariance: ["Mul"],
    lookalikes.gate_like_gelu: ["Mul"],
    lookalikes.ratio_like_layer_norm: ["Div", "Mul"],
    narrow_floats.hoisted_cast: ["Cast"],
    narrow_floats.lost_factor: list(narrow_floats.FACTORS),
    offsets.scaled_offset: ["Div", "Mul"],
    offsets.weighted_offset: LINEAR_LAYERS,
    scales.factor_before_layer: ["Gemm", "MatMul"],
    scales.factor_behind_layer: scales.SCALING,
    scales.scaled_mean: ["BatchNormalization"],
    promotion.promoted_row: ["Cast"],
    quotients.truncated_quotient: ["Div"],
    products.reshaped_columns: ["Gemm", "MatMul"],
    shuffles.shared_shuffle: ["Transpose", *BLOCKS],
    siblings.product_beside_layers: ["Conv", "Gemm", "MatMul"],
    siblings.summed_convolutions: ["Add", "Mean", "Sum"],
    slices.flattened_slices: ["Flatten", "GatherElements"],
    slices.interleaved_parts: ["Concat"],
    slices.reduced_blocks: REDUCING,
    slices.shifted_window: ["Slice", "Split"],
}


def _gravest_pattern(op: str) -> Rule:
    rules = [rule for rule, operators in _PATTERNS.items() if op in operators]
    return lambda node, view: gravest(rule(node, view) for rule in rules)


RULES = {op: _gravest_pattern(op) for operators in _PATTERNS.values() for op in operators}
