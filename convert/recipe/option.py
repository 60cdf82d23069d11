"""An option, from which a recipe's key, a flag and a keyword of the API all follow."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from convert.recipe.values import Parser


class Scope(Enum):
    """The first thing that an option can change. The cache's keys follow from it."""

    MODEL = auto()  # the framework's model, which `bench` builds again from a manifest
    EXPORT = auto()  # the exported graph, or its reference outputs
    BUNDLE = auto()  # what is made of that graph
    MACHINE = auto()  # only where the checks run
    OUTPUT = auto()  # only where the result goes


@dataclass(frozen=True)
class Option:
    default: Any
    parse: Parser
    scope: Scope
    commands: tuple[str, ...]  # those on which it has an effect; `batch` takes those of `export`
    usage: str = ""  # as in a help text: "--flag VALUE: What it does." Without it, there is no flag.
    framework: str | None = None  # the only one whose models it applies to

    @property
    def flags(self) -> list[str]:
        return [word for word in self.usage.partition(": ")[0].split() if word.startswith("-")]

    @property
    def metavar(self) -> str | None:
        """None for a switch."""
        return next((word for word in self.usage.partition(": ")[0].split() if word not in self.flags), None)


@dataclass(frozen=True)
class Group:
    """Options of the same scope and commands. Calling it declares a field of the recipe."""

    scope: Scope
    commands: tuple[str, ...]
    framework: str | None = None

    def __call__(self, default: Any, parse: Parser, usage: str = "", *, also: tuple[str, ...] = ()) -> Any:
        option = Option(default, parse, self.scope, (*self.commands, *also), usage, self.framework)
        return field(default_factory=lambda: default, metadata={"option": option})
