"""Each case is a node that the parser refuses, beside the nearest one that it accepts."""

import pytest

from convert.targets.registry import TARGETS
from tests.placement.graphs import audit, one_node, reasons

IMAGE = "float[1,1,4,4] x"
CONSTANTS = """float[4] scales = {1,1,2,2}, float[2] two = {2,2}, int64[4] sizes = {1,1,8,8}, int64 k = {1},
    int64[1] axes = {1}, int64[1] far = {9}, int64[1] near = {0}, float f = {1}, uint8 u = {0}"""
ROWS = "float[1,1,4] x, float[1,1,2] w"
SEQUENCE = "float[3,1,2] x, float[1,2,2] w"
LOSS = "y = SoftmaxCrossEntropyLoss"

# name: (inputs, opset, refused, accepted)
CASES = {
    "default policy": (IMAGE, 18, "y = Resize(x, , , sizes)", "y = Resize(x, , scales)"),
    "run-time scales": (f"{IMAGE}, float[4] s", 17, "y = Resize(x, , s)", "y = Resize(x, , scales)"),
    "some axes": (IMAGE, 18, "y = Resize<axes = [2,3]>(x, , two)", "y = Resize(x, , scales)"),
    "exclude_outside": (IMAGE, 17, "y = Resize<exclude_outside = 1>(x, , scales)", "y = Resize(x, , scales)"),
    "symmetric": (
        *(IMAGE, 19),
        'y = Resize<coordinate_transformation_mode = "half_pixel_symmetric">(x, , scales)',
        'y = Resize<coordinate_transformation_mode = "asymmetric">(x, , scales)',
    ),
    "run-time axes": (f"{IMAGE}, int64[1] a", 18, "y = ReduceMean(x, a)", "y = ReduceMean(x, axes)"),
    "run-time axis": (f"{IMAGE}, int64 a", 17, "y = CumSum(x, a)", "y = CumSum(x, k)"),
    "run-time offset": (f"{IMAGE}, int64 a", 17, "y = Trilu(x, a)", "y = Trilu(x, k)"),
    "1-D transposed": (ROWS, 17, "y = ConvTranspose(x, w)", "y = ConvTranspose<pads = [0,0]>(x, w)"),
    "auto_pad": (IMAGE, 17, 'y = ConvTranspose<auto_pad = "SAME_UPPER">(x, x)', "y = ConvTranspose(x, x)"),
    "empty slice": (IMAGE, 17, "y = Slice(x, far, far, axes)", "y = Slice(x, near, far, axes)"),
    "no axes": (IMAGE, 17, "y = Slice(x, near, far)", "y = Slice(x, near, far, near)"),
    "vector norm": (
        *("float[4] x, float[1,4] z", 17),
        "y = LayerNormalization(x, scales)",
        "y = LayerNormalization(z, scales)",
    ),
    "scale a group": (
        *("float[1,4,2] x", 18),
        "y = GroupNormalization<num_groups = 2>(x, two, two)",
        "y = GroupNormalization<num_groups = 4>(x, scales, scales)",
    ),
    "diagonal": ("float[2,2] x", 17, "y = EyeLike<k = 2>(x)", "y = EyeLike<k = 1>(x)"),
    "einsum": (
        "float[2,2,2] x",
        17,
        'y = Einsum<equation = "iij->ij">(x)',
        'y = Einsum<equation = "jii->ij">(x)',
    ),
    "activation": (
        *(SEQUENCE, 17),
        'y = RNN<hidden_size = 2, activations = ["Softsign"]>(x, w, w)',
        'y = RNN<hidden_size = 2, activations = ["Relu"]>(x, w, w)',
    ),
    "loss over images": (
        "float[3,5,2] x, int64[3,2] t, float[3,5] z, int64[3] c",
        17,
        f"{LOSS}(x, t)",
        f"{LOSS}(z, c)",
    ),
    "ignored class": (
        "float[3,5] x, int64[3] t",
        17,
        f"{LOSS}<ignore_index = -1>(x, t)",
        f"{LOSS}<ignore_index = 1>(x, t)",
    ),
    "causal attention": (
        *("float[1,2,4] x, float[4,12] w, float[12] b", 17),
        "y = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, b)",
        "y = com.microsoft.Attention<num_heads = 2>(x, w, b)",
    ),
}


@pytest.mark.parametrize(("inputs", "opset", "refused", "accepted"), CASES.values(), ids=CASES)
def test_a_claimed_node_can_still_stop_the_model(inputs, opset, refused, accepted):
    result = audit(one_node(inputs, refused, CONSTANTS, opset))
    assert (result.outcome, reasons(result)) == ("fails", {"y": "parser-rejects"})
    assert audit(one_node(inputs, accepted, CONSTANTS, opset)).outcome == "gpu"


@pytest.mark.parametrize(("opset", "outcome"), [(19, "gpu"), (21, "fails")])
def test_the_runtime_fills_in_an_output_dtype_that_the_parser_cannot_read(opset, outcome):
    assert audit(one_node(IMAGE, "y = QuantizeLinear(x, f, u)", CONSTANTS, opset, "uint8")).outcome == outcome


@pytest.mark.parametrize(
    ("number", "kind", "outcome"), [(18, "float8e4m3fnuz", "gpu"), (17, "float8e4m3fn", "fails")]
)
def test_the_provider_claims_more_types_than_the_parser_reads(number, kind, outcome):
    assert (
        audit(one_node(IMAGE, f"y = Cast<to = {number}>(x)", opset=19, output=kind, ir=9)).outcome == outcome
    )


@pytest.mark.parametrize(
    ("node", "failing"),
    [
        ("y = Resize(x, , scales)", {"rocm-6.4"}),
        (
            "y = Resize(x, , , sizes)",
            {"rocm-6.4", "rocm-7.0", "rocm-7.1", "rocm-7.2", "ort-1.23-migraphx", "ort-1.27-migraphx"},
        ),
    ],
)
def test_which_releases_refuse_the_resize_of_opset_18(node, failing):
    model = one_node(IMAGE, node, CONSTANTS, opset=18)
    assert {name for name in TARGETS if audit(model, name).outcome == "fails"} == failing


def test_a_listed_operator_that_the_parser_lacks_stops_the_model():
    model = one_node(IMAGE, "y = com.microsoft.QuickGelu<alpha = 1.7>(x)")
    assert [audit(model, target).outcome for target in ("rocm-6.4", "rocm-7.0")] == ["fails", "gpu"]
