"""Which providers a command runs on. One that was asked for starts, or the command stops."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from convert.errors import BadInputError, MissingRequirementError
from convert.precision import Precision
from convert.recipe.types import REFERENCE_PROVIDER, Recipe
from convert.results.parity import Basis, ParityResult
from convert.runtime.child_process import ChildResult, ask_child, find_interpreter
from convert.system.arrays import Arrays
from convert.targets.installed import Package, installed_target
from convert.targets.registry import FINDS_EXTERNAL_DATA, TARGETS

AMD_PROVIDERS = ("migraphx", "rocm")
WITHOUT_GPU = ("cpu", REFERENCE_PROVIDER)
NO_PLACEMENT = "the provider's log does not say where the nodes are"
_DRIVER = Path("/dev/kfd")
_LEAST_START_SECONDS = 60


@dataclass(frozen=True)
class Backend:
    """An interpreter, and the GPU providers that have started in it, in the order in which they choose."""

    settings: Recipe
    providers: tuple[str, ...] = ()
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.providers[0] if self.providers else REFERENCE_PROVIDER if self.is_reference else "cpu"

    @property
    def is_reference(self) -> bool:
        """MIGraphX's CPU reference kernels, which are no GPU provider and need no ONNX Runtime."""
        return self.settings.provider == REFERENCE_PROVIDER

    @property
    def software(self) -> str:
        return (
            f"MIGraphX {self.facts['migraphx']}"
            if self.is_reference
            else f"ONNX Runtime {self.facts['version']}"
        )

    @property
    def is_own_cpu(self) -> bool:
        return self.name == "cpu" and not self.settings.runtime

    @property
    def python(self) -> str:
        return find_interpreter(self.settings.runtime)

    @property
    def target(self) -> str | None:
        """The name of its AMD build."""
        listed = self.facts.get("packages")
        return installed_target(None if listed is None else [Package(**each) for each in listed])

    def basis(self, precision: Precision) -> Basis:
        """What a result that it gives for a model of this precision may be called."""
        if self.providers or self.is_reference:
            return "observed" if self.providers else "reference"
        return "emulated" if precision.is_emulated else "cpu"

    def request(self, job: str, model: Path, feeds: Sequence[Arrays] = ()) -> dict[str, Any]:
        migraphx = TARGETS[self.target].migraphx if "migraphx" in self.providers and self.target else None
        return (_for_reference(model, feeds) if self.is_reference else {}) | {
            "job": job,
            "in_model_folder": migraphx is not None and migraphx < FINDS_EXTERNAL_DATA,
            "model": str(model.absolute()),
            "providers": list(self.providers),
            "device": self.settings.device,
            "options": dict(self.settings.provider_options),
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "onnxruntime": self.facts.get("version"),
            "python": self.facts.get("python"),
            "build": self.target,
            "providers": list(self.providers) or [self.name],
            "migraphx": self.facts.get("migraphx"),
            "device": self.settings.device if self.providers else None,
            "gpu": self.facts.get("gpu"),
            "gfx": self.facts.get("gfx"),
        }


Start = Callable[[Recipe, tuple[str, ...]], Backend]


def _for_reference(model: Path, feeds: Sequence[Arrays]) -> dict[str, Any]:
    """The child has nothing to read ONNX with, and MIGraphX does not name its outputs."""
    from convert.graph.skeleton import read_skeleton

    outputs = [value.name for value in read_skeleton(model).model.graph.output]
    shapes = {name: array.shape for feed in feeds[:1] for name, array in feed.items()}
    return {"reference": {"outputs": outputs, "shapes": shapes}}


def choose_backend(settings: Recipe, *, described: bool = False, start: Start | None = None) -> Backend:
    """`auto` takes every AMD provider that is installed, and the CPU only when there is none.

    This interpreter's own CPU is taken on trust, and has no facts, unless it is to be `described`.
    """
    refuse_contradiction(settings)
    wanted = {"auto": AMD_PROVIDERS, "cpu": (), REFERENCE_PROVIDER: ()}.get(
        settings.provider, (settings.provider,)
    )
    is_likely = settings.provider != "auto" or _DRIVER.exists() or installed_target()
    must_ask = (
        described or settings.runtime or (wanted and is_likely) or settings.provider == REFERENCE_PROVIDER
    )
    backend = (start or start_providers)(settings, wanted) if must_ask else Backend(settings)
    if not backend.providers and (settings.require_gpu or (wanted and settings.provider != "auto")):
        raise _not_installed(backend, wanted, "A GPU is required, but the" if settings.require_gpu else "The")
    if not backend.providers and settings.device:
        raise BadInputError(
            f"--device {settings.device} names a GPU, but this runs on the CPU.", "Leave it out."
        )
    return backend


def refuse_contradiction(settings: Recipe) -> None:
    if settings.require_gpu and settings.provider in WITHOUT_GPU:
        raise BadInputError(
            f"--require-gpu contradicts --provider {settings.provider}.", "Leave out one of them."
        )


def start_providers(settings: Recipe, wanted: tuple[str, ...]) -> Backend:
    """Those of them that are installed."""
    import onnx

    backend = Backend(settings, wanted)
    with tempfile.TemporaryDirectory() as folder:
        text = '<ir_version: 8, opset_import: ["": 17]> start (float[2] x) => (float[2] y) { y = Relu(x) }'
        onnx.save(onnx.parser.parse_model(text), model := Path(folder, "start.onnx"))
        seconds = max(settings.provider_timeout, _LEAST_START_SECONDS)
        answer = ask_child(backend.python, backend.request("start", model), seconds=seconds)
    if answer.error:
        raise _does_not_start(settings, answer)
    return Backend(settings, tuple(answer.facts.get("providers", ())), answer.facts)


def _not_installed(
    backend: Backend, wanted: tuple[str, ...], opening: str = "The"
) -> MissingRequirementError:
    version = backend.facts.get("version")
    return MissingRequirementError(
        f"{opening} {' or '.join(wanted)} provider is not available: "
        + (f"ONNX Runtime {version} was built without it." if version else "no AMD runtime is installed."),
        "Install a build that has it (convert doctor names AMD's), or name its Python with --runtime.",
    )


def took_no_work(backend: Backend, answer: ChildResult) -> str | None:
    """Why a run on a GPU provider was none."""
    if not backend.providers or (answer.placement and answer.placement.providers - {"cpu"}):
        return None
    return "the provider left every node to the CPU" if answer.placement else NO_PLACEMENT


def idle_gpu_notes(backend: Backend) -> list[str]:
    if backend.providers or backend.settings.provider in WITHOUT_GPU or not _DRIVER.exists():
        return []
    return ["This machine has an AMD GPU, but ONNX Runtime has no provider for it: see convert doctor."]


def with_idle_gpu_notes(parity: ParityResult, backend: Backend) -> ParityResult:
    notes = (note for note in idle_gpu_notes(backend) if note not in parity.notes)
    return replace(parity, notes=[*parity.notes, *notes])


def _does_not_start(settings: Recipe, answer: ChildResult) -> MissingRequirementError:
    doctor = f"convert doctor{f' --runtime {settings.runtime}' if settings.runtime else ''}"
    if settings.provider == REFERENCE_PROVIDER:
        return MissingRequirementError(
            f"MIGraphX does not start in {find_interpreter(settings.runtime)}: {answer.error}.",
            "Install MIGraphX and numpy, and put libmigraphx_c.so.3 in /opt/rocm/lib or on LD_LIBRARY_PATH.",
        )
    if "version" not in answer.facts:
        return MissingRequirementError(
            f"ONNX Runtime is not available in {find_interpreter(settings.runtime)}: {answer.error}.",
            f"{doctor} gives the command. For the CPU alone: pip install 'onnx-amd-convert[cpu]'",
        )
    fix = f"Run {doctor} for the fix, or use --provider cpu."
    if "Invalid device" in (answer.error or "") or "so no device" in (answer.error or ""):
        fix = f"Choose another --device; {doctor} lists the GPUs."
    elif settings.provider_options and "option" in (answer.error or ""):
        fix = "Correct --provider-option."
    providers = " or ".join(answer.facts.get("providers", [settings.provider]))
    return MissingRequirementError(
        f"The {providers} provider does not start: {answer.error}".rstrip(".") + ".", fix
    )
