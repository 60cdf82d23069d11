"""Saved PyTorch models: `.pt2`, TorchScript and, with --trust-code, a pickled module."""

import inspect
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from convert.data.input_shapes import static_inputs
from convert.errors import BadInputError, brief
from convert.graph.input_spec import Port
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.sources.model_files import has_own_weights, untrusted
from convert.sources.pytorch.checkpoints import WRAPPER_KEYS, read_saved
from convert.sources.pytorch.user_modules import open_module
from convert.sources.source import Source
from convert.system.hashing import sha256_of

_CODE_MEMBERS = ("/aotinductor/", "/custom_obj_", "/opaque_obj_")
# torch hands each size's formula to eval. An honest one holds only constructors and symbols' names.
_FORMULA = re.compile(rb'"expr_str": *"((?:[^"\\]|\\.)*)"')
_HONEST_FORMULA = re.compile(
    rb"(?:[A-Z][A-Za-z]*|[a-z_]+=|'[a-z]+\d+'|'-?[\d.]+'|true|false|-?oo|[-\d(), ])*+"
)
_FILE_OPERATORS = rb"\b(?:save|from_file|read_file|write_file|load_tensor)\b"
# In TorchScript's code, where a name can also be spelled in pieces for getattr, and in a graph as JSON.
_FILE_CALL = {
    False: re.compile(
        _FILE_OPERATORS + rb"|\bgetattr\b(?!\((?:[\w.]|getattr\(|, \"[^\"\\]*\"\))*, \"[^\"\\]*\"\))"
    ),
    True: re.compile(rb'"target": *"[^"]*' + _FILE_OPERATORS),
}
_FORCE_SAFE_LOAD = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


def open_saved(recipe: Recipe) -> Source:
    path = recipe.source_spec.path
    if recipe.weights:
        raise has_own_weights(path)
    members = _members(path)
    weights = Weights(path.name, sha256_of(path))
    if path.suffix.lower() == ".pt2" or any(name.endswith("archive_format") for name in members):
        program = _read_program(path, members, trusted=recipe.trust_code)
        return open_module(recipe, _Program(program), weights, static_inputs(_inputs_of(program), recipe))
    if any(name.endswith("/constants.pkl") for name in members):
        if not recipe.trust_code and _touches_files(path):
            raise untrusted(path, "its code reads or writes files", "save it again without that code")
        try:
            return open_module(recipe, torch.jit.load(path, map_location="cpu"), weights)
        except (RuntimeError, ValueError) as error:
            raise _unreadable(path, error) from error
    saved = read_saved(path, trusted=recipe.trust_code)
    inside = [saved.get(key) for key in WRAPPER_KEYS] if isinstance(saved, dict) else [saved]
    if (module := next((each for each in inside if isinstance(each, torch.nn.Module)), None)) is None:
        raise BadInputError(
            f"{path} holds weights, but no architecture.",
            f"Name that too: convert export resnet50 --weights {path}, or net.py:build --weights {path}",
        )
    return open_module(recipe, module, weights)


class _Program(torch.nn.Module):
    """An exported program, with its nested and keyword inputs as one flat list."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        # From PyTorch 2.9 on, it would build guards from Python source in the file.
        has_guards = "check_guards" in inspect.signature(program.module).parameters
        self.graph_module = program.module(check_guards=False) if has_guards else program.module()
        self.structure = program.call_spec.in_spec
        self.slots = _user_inputs(program)

    def train(self, mode: bool = True) -> "_Program":
        return self  # the mode was fixed when it was exported

    def forward(self, *tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        leaves = [next(given) if isinstance(slot, torch.Tensor) else slot for slot in self.slots.values()]
        positional, keywords = pytree.tree_unflatten(leaves, self.structure)
        return self.graph_module(*positional, **keywords)


def _user_inputs(program: torch.export.ExportedProgram) -> dict[str, Any]:
    """A stand-in for each tensor, and the value of each argument that the export fixed."""
    nodes = program.graph.find_nodes(op="placeholder")
    return {
        node.name: getattr(spec.arg, "value", node.meta.get("val"))
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind == torch.export.graph_signature.InputKind.USER_INPUT
    }


def _inputs_of(program: torch.export.ExportedProgram) -> list[Port]:
    return [
        Port(
            name,
            str(slot.dtype).removeprefix("torch."),
            tuple(size if isinstance(size, int) else str(size) for size in slot.shape),
        )
        for name, slot in _user_inputs(program).items()
        if isinstance(slot, torch.Tensor)
    ]


def _read_program(path: Path, members: list[str], *, trusted: bool) -> torch.export.ExportedProgram:
    otherwise = "export it again with plain tensors as its inputs and constants"
    try:
        if trusted:
            return torch.export.load(path)
        if any(mark in name for name in members for mark in _CODE_MEMBERS) or not _has_honest_formulas(path):
            raise untrusted(path, "it holds compiled code or Python objects", otherwise)
        if _touches_files(path):
            raise untrusted(path, "its graph reads or writes files", otherwise)
        with _pickles_refused():
            return torch.export.load(path)
    except (BadInputError, MemoryError):
        raise
    except Exception as error:
        if "weights only" in str(error).lower().replace("_", " "):
            raise untrusted(path, "it holds pickled Python objects", otherwise) from error
        raise _unreadable(path, error) from error


def _has_honest_formulas(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        texts = (archive.read(name) for name in archive.namelist() if name.endswith(".json"))
        return all(_HONEST_FORMULA.fullmatch(formula) for text in texts for formula in _FORMULA.findall(text))


def _touches_files(path: Path) -> bool:
    """By its text, since TorchScript runs some of the code while it loads."""
    with zipfile.ZipFile(path) as archive:
        code = (
            name
            for name in archive.namelist()
            if name.endswith(".json") or ("/code/" in name and not name.endswith(".debug_pkl"))
        )
        return any(_FILE_CALL[name.endswith(".json")].search(archive.read(name)) for name in code)


@contextmanager
def _pickles_refused() -> Iterator[None]:
    """torch.export.load falls back to a full unpickling, which only this variable forbids."""
    before = os.environ.get(_FORCE_SAFE_LOAD)
    os.environ[_FORCE_SAFE_LOAD] = "1"
    try:
        yield
    finally:
        del os.environ[_FORCE_SAFE_LOAD]
        os.environ.update({_FORCE_SAFE_LOAD: before} if before else {})


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []


def _unreadable(path: Path, error: Exception) -> BadInputError:
    return BadInputError(
        f"PyTorch {torch.__version__} cannot load {path}: {brief(error, 200)}",
        "Copy it again, or save it again with this release of PyTorch.",
    )
