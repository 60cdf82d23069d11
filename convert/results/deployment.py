"""How a bundle is served, and what `package` returns. Each field has the same name in the JSON."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from convert.version import SCHEMA


@dataclass(frozen=True)
class Serving:
    """The session that the verdict assumes."""

    providers: list[str]
    provider_options: list[dict[str, str]]  # for each provider
    example: str  # in Python, to run in the bundle's folder


@dataclass(frozen=True)
class WarmUp:
    """The seconds that it takes to load every graph."""

    folder: str
    new_programs: int
    first_seconds: float
    """With compiling, unless the folder held every program already."""
    cached_seconds: float
    saved_seconds: float | None
    """None when nothing had to be compiled."""

    @staticmethod
    def of(folder: Path, new_programs: int, first: float, cached: float) -> "WarmUp":
        saved = round(max(0.0, first - cached), 3) if new_programs else None
        return WarmUp(str(folder), new_programs, round(first, 3), round(cached, 3), saved)


@dataclass(frozen=True)
class PackagedModel:
    name: str
    folder: Path
    version: int | None = None
    """In a Triton repository."""
    is_new: bool = True


@dataclass(frozen=True)
class PackageResult:
    bundle: Path
    format: str
    output: Path
    models: list[PackagedModel]
    notes: list[str]
    """What the package leaves to you."""
    passed: bool = True

    def to_json(self) -> dict[str, Any]:
        models = [asdict(each) | {"folder": str(each.folder)} for each in self.models]
        paths = {"model": str(self.bundle), "bundle": str(self.bundle), "output": str(self.output)}
        return {"schema": SCHEMA} | vars(self) | paths | {"models": models}
