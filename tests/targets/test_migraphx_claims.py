import pytest

from tests.placement.graphs import audit, one_node, reasons

IMAGE, SCALES = "float[1,1,4,4] x", "float[4] s = {1,1,2,2}"
PADS = "int64[8] p = {0,0,1,1,0,0,1,1}"

DECLINED = {
    "misspelt on the list": (one_node(IMAGE, "y = IsNaN(x)", output="bool"), "op-not-listed"),
    "strings": (one_node(IMAGE, "y = Cast<to = 8>(x)", output="string"), "type-not-supported"),
    "last index": (
        one_node(IMAGE, "y = ArgMin<select_last_index = 1>(x)", output="int64"),
        "mode-not-supported",
    ),
    "cubic": (one_node(IMAGE, 'y = Resize<mode = "cubic">(x, , s)', SCALES), "mode-not-supported"),
    "edge": (one_node(IMAGE, 'y = Pad<mode = "edge">(x, p)', PADS), "mode-not-supported"),
    "empty pad value": (one_node(IMAGE, 'y = Pad(x, p, "")', PADS), "mode-not-supported"),
    "dilated": (
        one_node(IMAGE, "y = MaxPool<kernel_shape = [2,2], dilations = [2,2]>(x)"),
        "mode-not-supported",
    ),
    "indices": (one_node(IMAGE, "y, i = MaxPool<kernel_shape = [2,2]>(x)"), "mode-not-supported"),
    "open vector": (one_node("float[N] x", "y, z = Split(x)"), "mode-not-supported"),
    "end narrowed to 32 bits": (
        one_node(IMAGE, "y = Slice<starts = [1], ends = [9223372036854775807], axes = [2]>(x)", opset=9),
        "mode-not-supported",
    ),
    "shape as an input": (one_node(f"{IMAGE}, int64[1] s", "y = Reshape(x, s)"), "input-not-constant"),
    "data-dependent size": (one_node(IMAGE, "y = NonZero(x)", output="int64"), "input-not-constant"),
}


@pytest.mark.parametrize(("model", "reason"), DECLINED.values(), ids=DECLINED)
def test_declined_nodes_fall_back(model, reason):
    result = audit(model)
    assert (result.outcome, reasons(result)) == ("cpu", {"y": reason})


def test_a_shape_computed_from_shapes_is_claimed():
    assert audit(one_node("float[N,4] x, float[M] z", "s = Shape(x)\n y = Reshape(z, s)")).outcome == "gpu"


@pytest.mark.parametrize(
    ("case", "last_to_decline", "first_to_claim"),
    [("misspelt on the list", "rocm-7.1", "rocm-7.2"), ("edge", "rocm-7.1", "rocm-7.2")],
)
def test_later_builds_claim_more(case, last_to_decline, first_to_claim):
    model = DECLINED[case][0]
    assert [audit(model, target).outcome for target in (last_to_decline, first_to_claim)] == ["cpu", "gpu"]


def test_types_and_zero_points_arrive_with_their_releases():
    half = one_node("bfloat16[4] x", "y = Relu(x)", output="bfloat16")
    assert [audit(half, target).nodes[0].placement for target in ("rocm-6.4", "rocm-7.0")] == [
        "rocm",
        "migraphx",
    ]
    product = one_node("uint8[2,2] x, uint8 z", "y = MatMulInteger(x, x, z, z)", output="int32")
    assert [audit(product, target).nodes[0].placement for target in ("rocm-6.1", "rocm-6.2")] == [
        "cpu",
        "migraphx",
    ]
