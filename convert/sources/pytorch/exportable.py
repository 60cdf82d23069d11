"""Running and exporting a PyTorch module."""

import dataclasses
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from convert.data.dataset import Dataset
from convert.data.samples import Sample, with_shapes_of
from convert.errors import BadInputError, ConversionError, brief
from convert.graph.input_spec import BATCH, InputSpec
from convert.sources.named_outputs import named_outputs
from convert.sources.pytorch.devices import find_device, in_full_precision
from convert.sources.pytorch.frozen_data import FrozenData
from convert.sources.pytorch.torchscript_weights import weights_set_aside
from convert.sources.source import Exporter, ExportRequest, Provenance, Source
from convert.system.arrays import Arrays

_TORCHSCRIPT_MAX_OPSET = 20
_DYNAMO_MIN_OPSET = 18
_LIBRARIES = ("timm", "torch", "torchvision", "transformers")


class Exportable(torch.nn.Module):
    """A module with positional inputs and a flat tuple of outputs, which both exporters handle alike."""

    def __init__(
        self,
        model: torch.nn.Module,
        inputs: Sequence[InputSpec],
        *,
        by_keyword: bool,
        outputs: Sequence[str] = (),
        sole_output: str = "logits",
    ) -> None:
        super().__init__()
        self.model = model
        self.inputs = list(inputs)
        self.by_keyword = by_keyword
        self.outputs = outputs  # empty for every tensor that it returns
        self.sole_output = sole_output
        self.output_names: list[str] = []  # known from the first run on
        self.frozen: list[str] = []  # where the last trace has frozen data
        self.reference_device = self.now_on = torch.device("cpu")
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with FrozenData(tensors, self.frozen) if torch.jit.is_tracing() else nullcontext():
            return tuple(self._named_outputs(tensors).values())

    def as_source(
        self,
        samples: list[Sample],
        provenance: Provenance,
        *,
        task: str | None,
        origins: Sequence[str],
        notes: Sequence[str] = (),
        dataset: Dataset | None = None,
    ) -> Source:
        # A user's own module can be built with any of these.
        versions = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if sys.modules.get(name)}
        return Source(
            framework=f"PyTorch {torch.__version__}",
            provenance=dataclasses.replace(provenance, versions=versions),
            inputs=self.inputs,
            task=task,
            samples=samples,
            run=lambda feeds: list(map(self.run, feeds)),
            exporters=self.exporters(),
            origins=origins,
            notes=notes,
            trace=self.trace,
            top_k_calls=self.top_k_calls,
            dataset=dataset,
            compute_on=self.compute_on,
        )

    def compute_on(self, device: str) -> str:
        self.reference_device, name = find_device(device)
        return name

    def calibrate(self, samples: Sequence[Sample]) -> None:
        """Runs several samples as one batch where the model allows it, since statistics need variety."""
        try:
            self.run(
                {name: np.concatenate([each.feed[name] for each in samples[:4]]) for name in samples[0].feed}
            )
        except (BadInputError, ValueError):
            self.run(samples[0].feed)

    def run(self, feed: Arrays) -> Arrays:
        try:
            with torch.no_grad(), in_full_precision(self.reference_device):
                outputs = self._named_outputs(self._tensors(feed, self.reference_device))
                self.output_names = self.output_names or list(outputs)
                return {name: output.numpy(force=True) for name, output in outputs.items()}
        except (BadInputError, MemoryError):
            raise
        except Exception as error:  # a user's forward raises anything
            if self.reference_device.type != "cpu":
                raise ConversionError(
                    f"The model does not run on {self.reference_device}: {brief(error, 200)}",
                    "Leave out --reference-device.",
                ) from error
            raise BadInputError(
                f"The model does not accept {', '.join(map(str, with_shapes_of(feed, self.inputs)))}: "
                f"{brief(error, 200)}",
                "Correct --input or --samples, or leave them out to use the model's own.",
            ) from error

    def trace(self, feed: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        seen: list[tuple[str, np.ndarray]] = []

        def recorder(name: str) -> Callable[..., None]:
            def record(_module: Any, _inputs: Any, output: Any) -> None:
                if isinstance(output, torch.Tensor):
                    seen.append(
                        (f"{name}#{len(seen)}", output.numpy(force=True).copy())
                    )  # in-place activations follow

            return record

        parts = (
            pair for pair in self.model.named_modules() if not isinstance(pair[1], torch.jit.ScriptModule)
        )
        hooks = [part.register_forward_hook(recorder(name)) for name, part in parts]
        try:
            self.run(feed)
        finally:
            for hook in hooks:
                hook.remove()
        yield from seen

    def top_k_calls(self, feed: Arrays) -> list[np.ndarray]:
        with _TopKRecorder() as recorder:
            self.run(feed)
        return recorder.seen

    def exporters(self) -> dict[str, Exporter]:
        """TorchScript first: it honours the opset and is the faster (benchmarks/exporters.py)."""

        def export(request: ExportRequest, path: str | None, opset: int, **options: Any) -> Any:
            names, self.frozen = [spec.name for spec in self.inputs], []
            output_names = self.output_names or list(self.run(request.example))
            rows = [[at for at, size in enumerate(it.shape or ()) if size == BATCH] for it in request.ports]
            # Without gradients, attention takes a fused path that has no ONNX form.
            with warnings.catch_warnings(), torch.enable_grad():
                warnings.simplefilter("ignore", DeprecationWarning)
                # It warns of static shapes too. FrozenData tells those from values.
                warnings.simplefilter("ignore", torch.jit.TracerWarning)
                tensors = self._tensors(request.example, torch.device("cpu"))
                # The exporter's own tracer cannot enter a module that is TorchScript already.
                is_scripted = any(isinstance(part, torch.jit.ScriptModule) for part in self.modules())
                module: Any = torch.jit.trace(self, tensors, check_trace=False) if is_scripted else self
                if options["dynamo"] and not is_scripted and (torch.__version__ < "2.9" or any(rows)):
                    # Before 2.9 it would fall back on a trace.
                    shapes = tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in rows)
                    module = torch.export.export(self, tensors, dynamic_shapes=(shapes,), strict=False)
                elif any(rows):
                    options["dynamic_axes"] = {
                        n: dict.fromkeys(it, BATCH) for n, it in zip(names, rows, strict=True)
                    }
                options |= {"input_names": names, "output_names": output_names, "opset_version": opset}
                return torch.onnx.export(module, tensors, path, verbose=False, **options)

        def torchscript(request: ExportRequest) -> list[str]:
            if request.opset > _TORCHSCRIPT_MAX_OPSET:
                raise ConversionError(f"it stops at opset {_TORCHSCRIPT_MAX_OPSET}")
            with weights_set_aside(request.path):
                export(request, str(request.path), request.opset, dynamo=False)  # past 2 GB, only a str
            return self.frozen

        def dynamo(request: ExportRequest) -> list[str]:
            from onnxscript import optimizer

            # The full optimiser deletes `+ 1e-8`. Constant folding alone is safe, and lowering needs it.
            program = export(
                request, None, max(request.opset, _DYNAMO_MIN_OPSET), dynamo=True, optimize=False
            )
            optimizer.fold_constants(program.model, onnx_shape_inference=True)
            optimizer.remove_unused_nodes(program.model)
            program.save(request.path, external_data=True)
            return self.frozen

        return {"torchscript": torchscript, "dynamo": dynamo}

    def _tensors(self, feed: Arrays, device: torch.device) -> tuple[torch.Tensor, ...]:
        """Takes the model there too."""
        if device != self.now_on:
            self.to(device).now_on = device
        return tuple(torch.tensor(feed[spec.name], device=device) for spec in self.inputs)

    def _named_outputs(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        if self.by_keyword:
            result = self.model(
                **{spec.name: tensor for spec, tensor in zip(self.inputs, tensors, strict=True)}
            )
        else:
            result = self.model(*tensors)
        return named_outputs(result, torch.is_tensor, self.outputs, self.sole_output)


class _TopKRecorder(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: list[np.ndarray] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.topk, torch.Tensor.topk) and args:
            self.seen += [each.numpy(force=True).copy() for each in (args[0], result.indices)]
        return result
