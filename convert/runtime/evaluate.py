"""A model's outputs on the CPU, with a reduced precision emulated wherever the model has it."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from convert.data.samples import Sample
from convert.graph.editable import to_editable
from convert.graph.pieces import Cutter
from convert.graph.precision import halves_held
from convert.graph.quantization import has_quantization
from convert.graph.store import StoredModel
from convert.graph.walk import RANDOM_OPERATORS, all_nodes
from convert.precision import BF16, FP16
from convert.runtime.cpu import OWN_CPU, Cpu
from convert.runtime.dequantized import with_float_weights
from convert.runtime.emulation import emulated
from convert.runtime.exact_kernels import has_inexact_kernels, with_exact_kernels
from convert.runtime.type_inference import with_types
from convert.system.arrays import Arrays
from convert.system.hashing import digest_of

_LOADED_AT_ONCE = 2500  # nodes; the time to load FP16 on the CPU grows with their square
Peaks = dict[str, float]
# Runs a model, and also gives the largest magnitude of each of its tensors.
Scan = Callable[[StoredModel, Sequence[Sample]], tuple[list[Arrays], Peaks]]


@dataclass(frozen=True)
class Evaluator:
    """Spares a second run of the same computation. It goes by content, so earlier calls change no result."""

    cpu: Cpu = OWN_CPU
    exact: bool = True
    scan: Scan | None = None  # given when a later stage will ask for peaks
    # The last two, by the inputs' shapes, since the graphs of a bundle take turns.
    _last_outputs: dict[str, dict[str, list[Arrays]]] = field(default_factory=dict, init=False)
    _peaks: dict[str, Peaks] = field(default_factory=dict, init=False)

    def outputs(
        self, model: StoredModel, samples: Sequence[Sample], *, may_be_final: bool = False
    ) -> list[Arrays]:
        """For a graph that may reach that later stage as it is, this one run gives the peaks too."""
        key = _computation_of(model, samples)
        shapes = str([{name: array.shape for name, array in each.feed.items()} for each in samples[:1]])
        if key not in (last := self._last_outputs.setdefault(shapes, {})):
            for older in list(last)[:-1]:
                del last[older]
            if self.scan and may_be_final:
                last[key], self._peaks[key] = self.scan(model, samples)
            else:
                last[key] = evaluate(model, samples, self.cpu, exact=self.exact)
        return last[key]

    def peaks(self, model: StoredModel, samples: Sequence[Sample]) -> Peaks:
        assert self.scan is not None
        if (key := _computation_of(model, samples)) not in self._peaks:
            self._peaks[key] = self.scan(model, samples)[1]
        return self._peaks[key]


def evaluate(
    model: StoredModel, samples: Sequence[Sample], cpu: Cpu = OWN_CPU, *, exact: bool = True
) -> list[Arrays]:
    return list(cpu.run(runnable(model, cpu, exact=exact), (sample.feed for sample in samples)))


def runnable(model: StoredModel, cpu: Cpu, *, exact: bool = True) -> StoredModel:
    """The copy that is measured."""
    if exact and has_inexact_kernels(model.proto):
        model = with_exact_kernels(with_types(model, cpu))
    if has_quantization(model.proto.graph):
        model = with_float_weights(model)
    for precision in halves_held(model.proto):
        model = emulated(with_types(model, cpu), precision, cpu)
    model = model.copy()
    # With the same seeds, two models that draw in the same order can be compared at all.
    drawing = [node for node in all_nodes(model.proto.graph) if node.op_type in RANDOM_OPERATORS]
    for seed, node in enumerate(drawing, 1):
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.add(name="seed", f=seed, type="FLOAT")
    return model


def check_loads(model: StoredModel, cpu: Cpu) -> None:
    """`onnx.checker` passes FP16 graphs that the runtime cannot load, so ask the runtime."""
    halves, starts = halves_held(model.proto), range(0, len(model.proto.graph.node), _LOADED_AT_ONCE)
    pieces = [runnable(model, cpu, exact=False) if BF16 in halves else model]
    if halves == [FP16] and starts[1:]:
        typed = with_types(model, cpu)
        cutter = Cutter(typed, to_editable(typed).graph)
        pieces = cutter.pieces([start for start in starts if cutter.can_cut(start)])
    for piece in (each for each in pieces if each.proto.graph.output or each is model):
        cpu.output_types(piece)


def _computation_of(model: StoredModel, samples: Sequence[Sample]) -> str:
    """Within one conversion, equal only for equal samples and for graphs that compute alike."""
    proto = model.copy().proto
    proto.graph.initializer.sort(key=lambda tensor: tensor.name)
    weights = {tensor.name for tensor in proto.graph.initializer}
    stated = [value for value in proto.graph.value_info if value.name not in weights]
    del proto.graph.value_info[:]
    proto.graph.value_info.extend(stated)
    for output in (each for each in proto.graph.output if each.type.HasField("tensor_type")):
        output.type.tensor_type.ClearField("shape")
    graph = hashlib.sha256(proto.SerializeToString(deterministic=True)).hexdigest()
    return digest_of(graph, [sample.digest for sample in samples])
