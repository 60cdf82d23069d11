import pytest

from tests.placement.graphs import ROCM, audit, one_node, parse, placements, reasons

SHAPE_CHAIN = """g (float[N,4] x) => (float[N,2,2] y) <int64[1] first = {0}, int64[2] rest = {2,2}> {
    s = Shape(x)\n n = Gather(s, first)\n wanted = Concat<axis = 0>(n, rest)\n r = Reshape(x, wanted)
    y = Expand(r, wanted) }"""


def test_shape_arithmetic_moves_to_the_cpu_and_passes():
    result = audit(SHAPE_CHAIN, ROCM)
    assert reasons(result) == {"n": "shape-arithmetic", "wanted": "shape-arithmetic"}
    assert (result.outcome, result.passed, result.causes, result.gpu_compute_share) == ("split", True, (), 1)


@pytest.mark.parametrize(("kind", "number", "placement"), [("float", 1, "cpu"), ("float16", 10, "rocm")])
def test_a_large_input_follows_a_shape_to_the_cpu_unless_it_is_float16(kind, number, placement):
    text = f"""g ({kind}[N,999] x) => ({kind}[N,999] y) <int64 first = {{0}}> {{
        s = Shape(x)\n n = Gather(s, first)\n count = Cast<to = {number}>(n)\n y = Div(x, count) }}"""
    result = audit(text, ROCM)
    assert placements(result)["y"] == placement
    assert result.passed == (placement == "rocm")


@pytest.mark.parametrize(("opset", "on_cpu"), [(17, ""), (19, "p"), (21, "py"), (22, "cpy")])
def test_a_kernel_covers_only_the_versions_that_it_was_registered_for(opset, on_cpu):
    text = """g (float[1,3,4,4] x) => (float[1,27] y) {
        c = Conv(x, w)\n p = AveragePool<kernel_shape = [2,2]>(c)\n y = Flatten(p) }"""
    result = audit(parse(text, opset, w=(3, 3, 1, 1)), ROCM)
    assert reasons(result) == dict.fromkeys(on_cpu, "no-kernel-for-opset")


def test_an_operator_is_inlined_only_when_no_provider_has_a_kernel():
    assert audit(one_node("float[4] x", "y = HardSwish(x)"), ROCM).outcome == "gpu"
    assert reasons(audit(one_node("float[4] x", "y = Celu(x)"), ROCM)) == {"y": "no-kernel"}
    late = audit(one_node("float[4] x", "y = HardSwish(x)", opset=22), ROCM)
    assert late.outcome == "split"
    assert "runs it as HardSigmoid" in late.causes[0].detail


@pytest.mark.parametrize(
    ("model", "outcome", "reason"),
    [
        (one_node("float16[4] x", "y = Atan(x)", output="float16"), "cpu", "no-kernel"),
        (
            one_node("float16[2,3,2,2] x", "y = MeanVarianceNormalization(x)", output="float16"),
            "cpu",
            "no-kernel",
        ),
        (one_node("bfloat16[4] x", "y = Hardmax(x)", output="bfloat16"), "fails", "no-provider"),
        (one_node("int64[4] x", "y = ReduceProd(x)", output="int64"), "cpu", "no-kernel-for-type"),
        (
            one_node("float[4] x", "y = ArgMax<select_last_index = 1>(x)", output="int64"),
            "cpu",
            "mode-not-supported",
        ),
        (one_node("float[1,4,2,2] x", "y = LRN<size = 2>(x)"), "fails", "kernel-rejects"),
        (
            one_node("float[1,1,4] x", "y = MaxPool<kernel_shape = [2], pads = [2,2]>(x)"),
            "fails",
            "kernel-rejects",
        ),
    ],
)
def test_single_nodes(model, outcome, reason):
    result = audit(model, ROCM)
    assert (result.outcome, reasons(result)) == (outcome, {"y": reason})


def test_only_amds_branches_look_at_a_nodes_name():
    model = one_node("float[4] x", "h = Hardmax(x)\n y = Relu(h)")
    model.graph.node[1].name = "/layer/GroupQueryAttention"
    assert [audit(model, target).nodes[1].placement for target in ("rocm-6.3", "rocm-6.4", ROCM)] == [
        "rocm",
        "cpu",
        "rocm",
    ]


def test_the_share_of_compute_and_the_bytes_copied():
    text = """g (float[1,2,5,5] x) => (float[1,4,5,5] y) { c = Conv(x, w)\n a = Atan(c)\n y = Add(a, c) }"""
    result = audit(parse(text, w=(4, 2, 1, 1)), ROCM)
    # The Conv is 100 outputs of two multiply-adds, the others 100 elements each; c and a cross once.
    assert (result.gpu_compute_share, result.copied_bytes, result.open_sizes) == (
        300 / 400,
        2 * 100 * 4,
        False,
    )
