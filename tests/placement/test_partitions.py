import pytest

from tests.placement.graphs import IF_BRANCH_SHAPES, audit, parse, placements, reasons


def nan_guards(count):
    steps = "".join(f"n{i} = IsNaN(x{i})\n x{i + 1} = Where(n{i}, x0, x{i})\n" for i in range(count))
    return f"g (float[2,2] x0) => (float[4] y) <int64[1] s = {{4}}> {{ {steps} y = Reshape(x{count}, s) }}"


def conv_then(op, size):
    text = (
        f"g (float[1,3,{size},{size}] x) => (float[1,3,{size},{size}] y) {{ c = Conv(x, w)\n y = {op}(c) }}"
    )
    return parse(text, opset=18, w=(3, 3, 1, 1))


def test_ten_declined_nodes_split_the_model_and_eleven_send_all_of_it_to_the_cpu():
    assert placements(audit(nan_guards(10)))["y"] == "migraphx"
    result = audit(nan_guards(11))
    assert (result.outcome, result.partitions, result.gpu_compute_share) == ("cpu", 0, 0)
    assert [(cause.reason, cause.op, cause.count) for cause in result.causes] == [
        ("op-not-listed", "IsNaN", 11)
    ]
    assert {(cause.reason, cause.op) for cause in result.dragged} == {
        ("too-many-declined", "Where"),
        ("too-many-declined", "Reshape"),
    }


def test_a_declined_node_drags_a_conv_of_more_than_300_elements_along():
    assert placements(audit(conv_then("Hardmax", 10))) == {"c": "migraphx", "y": "cpu"}
    assert reasons(audit(conv_then("Hardmax", 11))) == {"c": "run-dropped", "y": "op-not-listed"}


def test_a_run_is_dropped_when_its_reshape_takes_its_shape_from_another_run():
    result = audit("""g (float[N,4] x) => (float[N,4] y) {
        h = Hardmax(x)\n s = Shape(x)\n y = Reshape(h, s) }""")
    assert reasons(result) == {"h": "op-not-listed", "s": "run-dropped", "y": "run-dropped"}
    kept = audit("g (float[N,4] x) => (float[N,4] y) { s = Shape(x)\n h = Hardmax(x)\n y = Reshape(h, s) }")
    assert placements(kept) == {"h": "cpu", "s": "migraphx", "y": "migraphx"}


def test_the_plugin_keeps_every_run_however_many_nodes_it_declines():
    steps = "".join(f"r{i} = Relu(x{i})\n x{i + 1} = Mish(r{i})\n" for i in range(12))
    result = audit(parse(f"g (float[4] x0) => (float[4] x12) {{ {steps} }}", opset=18), "plugin")
    assert (result.outcome, result.partitions) == ("gpu", 24)


def test_what_migraphx_leaves_goes_to_rocm_and_only_then_to_the_cpu():
    result = audit(conv_then("Hardmax", 11), "rocm-6.4")
    assert placements(result) == {"c": "rocm", "y": "cpu"}
    assert "ROCm provider has no kernel" in result.causes[0].detail


def test_a_declined_function_is_named_as_the_cause_though_its_body_reaches_the_gpu():
    text = """g (float[1,3,11,11] x) => (float[363] y) <int64[1] s = {-1}> {
        c = Conv(x, w)\n m = Mish(c)\n y = Reshape(m, s) }"""
    result = audit(parse(text, opset=18, w=(3, 3, 1, 1)))
    assert placements(result)["c"] == "cpu"
    assert [(cause.op, cause.detail) for cause in result.causes] == [
        ("Mish", "not on the MIGraphX provider's list")
    ]


@pytest.mark.parametrize(
    ("target", "reason"), [("ort-1.27-migraphx", "control-flow-rejected"), ("plugin", "parser-rejects")]
)
def test_an_if_whose_branches_differ_in_shape_does_not_load(target, reason):
    result = audit(IF_BRANCH_SHAPES, target)
    assert (result.outcome, reasons(result)["i"]) == ("fails", reason)


def test_a_subgraph_that_reads_a_shared_value_crashes_the_provider():
    result = audit("""g (float[2] x, bool c) => (float[2] y) { r = Relu(x)
        i = If(c) <then_branch = t () => (float[2] a) { a = Hardmax(r) },
                   else_branch = e () => (float[2] b) { b = Hardmax(x) }>
        y = Add(i, r) }""")
    assert reasons(result)["i"] == "control-flow-rejected"


def test_the_body_of_a_declined_scan_still_runs_on_migraphx():
    result = audit("""g (float[2] start, float[3,2] rows) => (float[2] y) {
        y = Scan(start, rows) <num_scan_inputs = 1,
            body = b (float[2] total, float[2] row) => (float[2] next) { next = Add(total, row) }> }""")
    assert placements(result) == {"y": "cpu", "next": "migraphx"}


def test_a_shape_that_reaches_a_partition_from_outside_stops_the_parser():
    result = audit("""g (float[N,4] x) => (float[N,4] y) <int64[1] flat = {-1}> {
        h = Hardmax(x)\n f = Reshape(h, flat)\n r = Relu(f)\n s = Shape(x)\n y = Reshape(r, s) }""")
    assert reasons(result)["y"] == "parser-rejects"


@pytest.mark.parametrize(
    ("target", "size", "outcome"),
    [
        ("ort-1.23-migraphx", 32, "fails"),
        ("ort-1.23-migraphx", 31, "split"),
        ("ort-1.27-migraphx", 32, "split"),
    ],
)
def test_runtime_1_23_cannot_share_a_constant_between_the_cpu_and_migraphx(target, size, outcome):
    text = f"""g (float[{size}] x) => (float[{size}] y) <int64[1] s = {{-1}}> {{
        a = Add(x, w)\n r = Reshape(a, s)\n h = Hardmax(r)\n y = Add(h, w) }}"""
    assert audit(parse(text, w=(size,)), target).outcome == outcome
