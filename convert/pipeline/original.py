"""The graph that the stages begin with, and its reference: an ONNX file's own, or a framework's export."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from convert.checks.diagnosis import Trace
from convert.data.dataset import Dataset
from convert.graph.signature import outputs_of
from convert.graph.store import StoredModel
from convert.parity.measure import Reference
from convert.parity.traits import Traits, traits_of
from convert.passes.pin import pin_outputs, pin_values
from convert.serving.buckets import Compute
from convert.sources.source import Provenance
from convert.system.arrays import Arrays


@dataclass(frozen=True)
class Original:
    model: StoredModel
    outputs: list[Arrays]  # the model's own, on the reference's samples
    reference: Reference
    provenance: Provenance
    notes: Sequence[str]
    exporter: str | None = None  # None for an ONNX file
    trace: Trace | None = None
    origins: Sequence[str] = ()  # as a source names them
    is_faithful: bool = True  # it gives the reference's outputs
    name: str = ""  # among several
    further: Reference | None = None  # see convert.checks.further
    # A cached original has neither: the source's own run, and where the samples come from.
    run: Compute | None = None
    dataset: Dataset | None = None

    @property
    def outputs_at_each_size(self) -> list[Arrays]:
        return [*self.outputs, *(self.further.outputs if self.further and self.provenance.sizes else ())]

    def without_inputs(self, names: Collection[str]) -> "Original":
        """These inputs have one value in all samples, which becomes a constant of the graph."""
        if not names:
            return self
        constants = {name: self.reference.samples[0].feed[name] for name in names}
        model = pin_values(self.model, constants)

        def without(reference: Reference) -> Reference:
            samples = [
                replace(each, feed={name: array for name, array in each.feed.items() if name not in names})
                for each in reference.samples
            ]
            return replace(reference, samples=samples, traits=traits_of(model))

        whole = self.trace
        trace = (lambda feed: whole(feed | constants)) if whole else None
        further = without(self.further) if self.further else None
        own, reference = self.run, without(self.reference)
        run = (lambda feeds: own([feed | constants for feed in feeds])) if own else None
        return replace(self, model=model, reference=reference, trace=trace, further=further, run=run)


def with_static_outputs(model: StoredModel, traits: Traits, outputs: Sequence[Arrays]) -> StoredModel:
    """Exporters leave fixed sizes open, and before opset 22 ONNX infers a ceil_mode window too many."""
    names = [
        port.name for port in outputs_of(model.proto) if port.dtype not in ("sequence", "optional", "map")
    ]
    seen = {name: {each[name].shape for each in outputs if name in each} for name in names}
    fixed = [name for name in names if len(seen[name]) == 1 and name not in traits.sized_by_data]
    return pin_outputs(model, {name: seen[name].pop() for name in fixed})
