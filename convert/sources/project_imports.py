"""The modules beside a user's `net.py`: each project gets its own, as they are on disk now."""

import importlib.machinery
import site
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, ModuleType

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_NEVER_REPLACED = ("__main__", __name__.partition(".")[0])


def prefer_folder(folder: Path) -> None:
    """Until the next call, since a model may import as it runs."""
    for earlier in [each for each in sys.meta_path if isinstance(each, _ProjectFinder)]:
        earlier.leave()
    finder = _ProjectFinder(folder)
    for name, module in list(sys.modules.items()):
        # The caller's own `utils`, from another folder, is not this project's.
        file = getattr(module, "__file__", None) if "." not in name and name not in _NEVER_REPLACED else None
        is_foreign = isinstance(file, str) and not file.startswith(_INSTALLED)
        if (
            is_foreign
            and (own := PathFinder.find_spec(name, [str(folder)]))
            and own.origin not in (None, file)
        ):
            _forget(name)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


class _SourceLoader(importlib.machinery.SourceFileLoader):
    """Cached bytecode misses an edit within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _ProjectFinder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._packages: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top != name and top not in self._packages:
            return None
        spec = PathFinder.find_spec(name, path)
        places = (
            [spec.origin] if spec and spec.origin else list((spec and spec.submodule_search_locations) or ())
        )
        is_own = any(Path(it).is_relative_to(self._folder) and not it.startswith(_INSTALLED) for it in places)
        if not spec or not is_own:
            return None
        self._packages.add(top)
        if isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _SourceLoader(name, places[0])
        return spec

    def leave(self) -> None:
        sys.meta_path.remove(self)
        if str(self._folder) in sys.path:
            sys.path.remove(str(self._folder))
        for name in self._packages:
            _forget(name)


def _forget(package: str) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
