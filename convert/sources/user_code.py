"""`net.py:build` and `package.module:build`: the user's own callable."""

import atexit
import importlib
import importlib.util
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from convert.errors import BadInputError, MissingRequirementError, brief, did_you_mean
from convert.recipe.source_spec import SourceSpec
from convert.recipe.types import Recipe
from convert.sources.project_imports import prefer_folder
from convert.system.processes import leave_at_once

_TENSORFLOW_IMPORT = re.compile(rb"^\s*(import|from)\s+(tensorflow|keras|tf_keras)\b", re.MULTILINE)


def imports_tensorflow(spec: SourceSpec) -> bool:
    """A guess from the file's text, which spares this process the import."""
    path = spec.path if spec.is_path else Path(f"{spec.place.replace('.', '/')}.py")
    return path.is_file() and bool(_TENSORFLOW_IMPORT.search(path.read_bytes()))


def call(recipe: Recipe) -> Any:
    spec = recipe.source_spec
    where, name = spec.place, spec.function
    atexit.unregister(leave_at_once)  # the user's code may leave files open, which only a full exit writes
    try:
        found: Any = _module(where)
        for part in name.split("."):
            if not hasattr(found, part):
                public = [each for each in dir(found) if not each.startswith("_")]
                fix = did_you_mean(part, public) or "Name a function or a class that returns the model."
                raise BadInputError(f"{where} has no {name}.", fix)
            found = getattr(found, part)
        # A model is callable too, but only a function or a class is to be called.
        is_model = not isinstance(found, type) and hasattr(found, "trainable_variables") | hasattr(
            found, "forward"
        )
        return found if is_model else found(**recipe.arguments)
    except (BadInputError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        if error.name and f"{where}.".startswith(f"{error.name}."):
            raise BadInputError(
                f"There is no module {where}.", "Install it, or name its file: net.py:build"
            ) from error
        fix = "Install it with pip, into the same environment."
        raise MissingRequirementError(f"{recipe.source} needs the package {error.name}.", fix) from error
    except (Exception, SystemExit) as error:
        raise BadInputError(
            f"{recipe.source} raised {type(error).__name__}{_place(error)}: {brief(error, 200)}",
            "Correct it, or the recipe's [arguments]; --verbose shows the traceback.",
        ) from error


def _module(where: str) -> ModuleType:
    """As when Python runs it: the modules beside it can be imported."""
    if not where.endswith(".py"):
        prefer_folder(Path.cwd())
        return importlib.import_module(where)
    path = Path(where).expanduser().absolute()
    if not path.is_file():
        raise BadInputError(f"{where} does not exist.", "Check the path.")
    prefer_folder(path.parent)
    name = f"_convert_source_{path.stem}"  # its own name might hide an installed package
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Not through the loader, whose bytecode cache misses an edit within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _place(error: BaseException) -> str:
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename != __file__ and "site-packages" not in frame.filename and "<" not in frame.filename
    ]
    return f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
