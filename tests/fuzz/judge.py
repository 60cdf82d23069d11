"""Whatever `optimize` passes, MIGraphX must load, compile for the GPU, and compute as the original."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import convert
from convert.graph.precision import halves_held
from tests.amd.oracle import error_of
from tests.amd.real_migraphx import TARGET
from tests.models import run_plainly

FALSE_PASS, FALSE_ALL_CLEAR, BROKEN_PROMISE, CRASH = (
    "false pass",
    "false all-clear",
    "broken promise",
    "crash",
)
SOUND, REFUSED, FALSE_ALARM, UNDECIDED = "sound", "refused", "false alarm", "undecided"
FAILURES = (FALSE_PASS, FALSE_ALL_CLEAR, BROKEN_PROMISE, CRASH)
# By whether the case is FP16: the limit on the error, and the rounding of one operator.
_LIMITS, _ROUNDING = {False: 1e-4, True: 2e-2}, {False: 2e-7, True: 2**-10}
_TRIALS = 12


@dataclass(frozen=True)
class Verdict:
    kind: str
    detail: str = ""


def judge_optimize(case, oracle):
    with tempfile.TemporaryDirectory() as folder:
        path, samples = Path(folder, "case.onnx"), Path(folder, "case.npz")
        onnx.save(case.model, path)
        np.savez(samples, **case.feed)
        try:
            result = convert.optimize(
                path, samples=samples, fp16=case.fp16, target=TARGET, cache=False, output=f"{folder}/out"
            )
        except convert.ConvertError as error:
            return Verdict(REFUSED, str(error))
        except Exception as error:
            return Verdict(CRASH, repr(error))
        if result.passed:
            # A quantized model is called INT8, and may hold FP16 too.
            fp16 = result.precision == "fp16" or (
                result.precision == "int8" and bool(halves_held(onnx.load(result.model)))
            )
            return _on_migraphx(case, result.model, oracle, FALSE_PASS, fp16=fp16)
        causes = [*result.manifest["notes"], *result.audit.failures]
        why = " ".join([*causes, *(each.detail for each in result.parity.failures)])
        promised = _promised(convert.audit(path, target=TARGET))
        # A node that lies in a partition with one that stays can be blamed for that one's fault.
        unmended = re.findall(r"× (\w+) could not be rewritten", why)
        is_broken = bool(unmended) and promised.issuperset(unmended)
        return Verdict(BROKEN_PROMISE if is_broken else REFUSED, why)


def judge_audit(case, oracle):
    """The audit sees no values, so a pass with a warning about them is no all-clear."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, path := Path(folder, "case.onnx"))
        try:
            audit = convert.audit(path, target=TARGET)
        except Exception as error:
            return Verdict(CRASH, repr(error))
        seen = _on_migraphx(case, path, oracle, FALSE_ALL_CLEAR, fp16=False)
    if not audit.passed:
        return Verdict(FALSE_ALARM if seen.kind == SOUND else REFUSED, " ".join(audit.failures))
    doubt = "gpu-compile-may-fail" if seen.detail.startswith("compiler") else "depends-on-values"
    is_warned = seen.kind == FALSE_ALL_CLEAR and any(warning.code == doubt for warning in audit.warnings)
    return Verdict(REFUSED, seen.detail) if is_warned else seen


def _promised(audit):
    return {
        each.op for each in (*audit.causes, *audit.warnings) if "convert optimize rewrites it." in each.fix
    }


def _on_migraphx(case, model, oracle, failure, *, fp16):
    outputs, fault = oracle.run(model, [case.feed])
    if fault:
        return Verdict(failure, f"{fault.step}: {fault.detail}")
    case = replace(case, model=_with_exact_sigmoid(case.model))
    expected = run_plainly(case.model, case.feed)
    if (error := error_of(outputs[0], expected)) <= _LIMITS[fp16]:
        return Verdict(SOUND)
    # Rounding alone can flip a comparison, or leave nothing of a difference. Such a case shows nothing.
    noisy = (run_plainly(_with_noise(case, _ROUNDING[fp16], trial), case.feed) for trial in range(_TRIALS))
    is_noise = error < np.inf and any(4 * error_of(each, expected) >= error for each in noisy)
    if fp16 and not is_noise and (widened := _with_wide_sums(onnx.load(model))):
        outputs, fault = oracle.run(widened, [case.feed])
        is_noise = not fault and error_of(outputs[0], expected) <= _LIMITS[fp16]
    return Verdict(UNDECIDED if is_noise else failure, f"values: the error is {error:.2g}")


def _with_wide_sums(model):
    """The reference kernel of ConvTranspose keeps its running sum in FP16. None without such a node."""
    graph, nodes = onnx.shape_inference.infer_shapes(model).graph, []
    halves = {
        each.name for each in graph.value_info if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    }
    for node in graph.node:
        if node.op_type != "ConvTranspose" or node.output[0] not in halves:
            nodes.append(node)
            continue
        result = node.output[0]
        for at, name in enumerate(node.input):
            node.input[at] = f"{result}/{at}"
            nodes.append(helper.make_node("Cast", [name], [node.input[at]], to=onnx.TensorProto.FLOAT))
        node.output[0] = f"{result}/wide"
        nodes += [node, helper.make_node("Cast", node.output, [result], to=onnx.TensorProto.FLOAT16)]
    if len(nodes) == len(graph.node):
        return None
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def _with_exact_sigmoid(original):
    """The CPU kernel's is an approximation that gives 0 from -18 on, which a Log turns into an infinity."""
    model, nodes = onnx.ModelProto(), []
    model.CopyFrom(original)
    for node in original.graph.node:
        if node.op_type != "Sigmoid":
            nodes.append(node)
            continue
        name = node.input[0]
        for op in ("Neg", "Softplus", "Neg", "Exp"):
            result = node.output[0] if op == "Exp" else f"{node.output[0]}/{len(nodes)}"
            nodes.append(helper.make_node(op, [name], [result]))
            name = result
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def _with_noise(case, size, seed):
    """The model with each computed float, and in FP16 each input too, off by up to one rounding."""
    model, random = onnx.ModelProto(), np.random.default_rng(seed)
    model.CopyFrom(case.model)
    nodes, renamed = [], {}

    def disturb(name, array):
        if array.dtype == np.float32:
            # The reference kernels cut bits off, so their errors all lean one way.
            factors = 1 + size * random.uniform(-1, seed % 2, array.shape)
            renamed[name] = f"{name}/noisy"
            model.graph.initializer.append(numpy_helper.from_array(np.float32(factors), f"{name}/noise"))
            nodes.append(helper.make_node("Mul", [name, f"{name}/noise"], [renamed[name]]))

    values = values_of(case)
    for name, array in case.feed.items():
        disturb(name, array)
    for node in case.model.graph.node:
        nodes.append(copy := onnx.NodeProto())
        copy.CopyFrom(node)
        copy.input[:] = [renamed.get(name, name) for name in node.input]
        for name in filter(None, node.output) if node.op_type != "Constant" else ():
            disturb(name, values[name])
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def values_of(case):
    """Every tensor that the top-level graph computes, by name."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, run_plainly(model, case.feed), strict=True))
