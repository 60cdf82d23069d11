import onnx
import onnxruntime
import pytest

import convert
from convert.errors import BadInputError
from convert.graph.input_spec import parse_input_spec
from convert.targets.registry import TARGETS
from tests.placement.graphs import MIGRAPHX, audit, one_node, parse, placements, reasons

TWO_NODES = "g (float[2] x) => (float[2] y) { a = Relu(x)\n y = Tanh(a) }"
OPEN_BATCH = "g (float[N,4] x) => (int64 y) { r = Relu(x)\n y = Size(r) }"


def named(name):
    model = parse(TWO_NODES)
    for node in model.graph.node:
        node.name = name
    return model


def function(name, body):
    return f'<domain: "own", opset_import: ["": 17, "own": 1]> {name} <slope> (a) => (b) {{ {body} }}'


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_each_target_loads_up_to_its_limits_and_no_further(target):
    assert audit(parse(TWO_NODES, target.max_opset, target.max_ir), target.name).passed
    for model, reason in [
        (parse(TWO_NODES, opset=target.max_opset + 1), "opset-too-new"),
        (parse(TWO_NODES, ir=target.max_ir + 1), "ir-too-new"),
    ]:
        result = audit(model, target.name)
        assert (result.outcome, result.passed, reasons(result)) == (
            "fails",
            False,
            {"a": reason, "y": reason},
        )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["Erfc", "own.Relu", "com.microsoft.Nothing", "Gelu", "Upsample"])
def test_an_unknown_operator_never_passes_even_when_allowed(op, target):
    result = audit(
        one_node("float[2] x", f"a = {op}(x)\n y = Tanh(a)"), target, allow_cpu=[op.split(".")[-1]]
    )
    assert (result.outcome, result.passed, reasons(result)) == ("fails", False, {"a": "op-unknown"})


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (named("twin"), "two nodes are named 'twin'"),
        (one_node("float[2] x", "y = Relu(nowhere)"), "reads 'nowhere'"),
        (one_node("float[2] x", "z = Relu(x)"), "output 'y'"),
        (one_node("float[2] x", "a = Add(x, y)\n y = Relu(a)"), "cycle"),
        (one_node("float[2] x", "y = Relu(x)\n y = Tanh(x)"), "defined twice"),
        (one_node("float[2] x, float16[2] z", "y = Add(x, z)"), "inconsistent type"),
        (one_node("float[2] x, float[3] z", "y = Add(x, z)"), "Incompatible dimensions"),
        (one_node("float[2] x", "y = Relu<colour = 1>(x)"), "colour"),
        (one_node("float[2] x", "y = Relu(x)", output="int64"), "gives float where the file declares int64"),
        (
            parse("g (float[2] x) => (float[2] y) { y = own.F(x) }" + function("F", "b = own.F(a)")),
            "calls itself",
        ),
    ],
)
def test_a_graph_that_onnx_runtime_refuses_fails(model, words):
    result = audit(model)
    assert (result.outcome, result.causes[0].reason) == ("fails", "invalid-graph")
    assert words in result.failures[0]
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


@pytest.mark.parametrize(
    "model",
    [
        named(""),
        parse("g (float[2] x) => (float[2] y) { y = Tanh(a)\n a = Relu(x) }"),
        parse(
            "g (float[2,3] x, int64[1] s) => (float[6] y) <int64[1] s = {6}> { y = Reshape(x, s) }", 9, ir=3
        ),
        parse("g (float[2,3] x, int64[1] s) => (float[6] y) <int64[1] s = {6}> { y = Reshape(x, s) }"),
        one_node("float[2,3] x", "s = Constant<value_ints = [6]>()\n y = Reshape(x, s)"),
        one_node("float[2,3] x", "y = com.microsoft.Gelu(x)"),
        parse("g (float[2,3] x) => (float[5,3] y) { y = Relu(x) }"),
    ],
    ids=["unnamed", "unsorted", "old IR", "weights as inputs", "Constant", "contrib", "stale shape"],
)
def test_ordinary_files_pass(model):
    assert audit(model).outcome == "gpu"


def test_a_call_has_the_worst_placement_of_its_functions_nodes():
    functions = function("Fine", "b = LeakyRelu<alpha: float = @slope>(a)")
    functions += function("Troubled", "c = own.Fine<slope = 0.5>(a)\n b = Hardmax(c)")
    text = "g (float[2] x) => (float[2] y) { f = own.Fine<slope = 0.1>(x)\n y = own.Troubled(f) }"
    result = audit(text + functions, "ort-1.22-rocm")
    assert placements(result) == {"f": "rocm", "y": "cpu"}
    assert "Hardmax" in result.causes[0].detail
    assert result.causes[0].fix.endswith("--allow-cpu Troubled")


def test_a_function_named_like_an_operator_of_migraphx_does_not_pass():
    result = audit("g (float[2] x) => (float[2] y) { y = own.Gelu(x) }" + function("Gelu", "b = Tanh(a)"))
    assert ([warning.code for warning in result.warnings], result.passed) == (["computed-differently"], False)


def test_functions_that_expand_past_the_limit_are_refused_before_they_expand():
    functions = [function(f"F{i}", f"c = own.F{i + 1}(a)\n b = own.F{i + 1}(c)") for i in range(20)]
    text = (
        "g (float[2] x) => (float[2] y) { y = own.F0(x) }"
        + "".join(functions)
        + function("F20", "b = Relu(a)")
    )
    with pytest.raises(BadInputError, match="more than 250,000 nodes"):
        audit(text)


def test_a_shape_in_external_data_does_not_load(tmp_path):
    model = one_node("float[2,3] x", "y = Reshape(x, s)", "int64[1] s = {6}")
    (shape,) = model.graph.initializer
    shape.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(shape), "s"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert "size_threshold" in convert.audit(tmp_path / "model.onnx", target=MIGRAPHX).failures[0]


def test_open_sizes_give_a_warning_on_migraphx_only():
    text = "g (float[N,4] x) => (float[N,4] y) { y = Relu(x) }"
    result = audit(text)
    assert ([warning.code for warning in result.warnings], result.passed) == (["dynamic-dimensions"], True)
    assert audit(text, "ort-1.22-rocm").warnings == ()


def test_fixing_an_input_folds_what_depends_on_its_shape_and_says_that_it_assumed_so():
    text = """g (float[N,4] x) => (float[N,4] y) {
        s = Shape(x)\n n = Size(s)\n f = Cast<to = 1>(n)\n y = Mul(x, f) }"""
    assert audit(text).outcome == "cpu"
    result = audit(text, inputs=[parse_input_spec("x:2x4:float32")])
    assert (result.outcome, [warning.code for warning in result.warnings]) == ("gpu", ["shapes-assumed"])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("X:2x4", "Did you mean x"),
        ("x:2x5", "cannot be 2x5"),
        ("x:2", "cannot be 2"),
        ("x:2x4:int64", "not int64"),
    ],
)
def test_an_input_that_contradicts_the_model_is_refused(spec, words):
    with pytest.raises(BadInputError, match=words):
        audit(OPEN_BATCH, inputs=[parse_input_spec(spec)])
