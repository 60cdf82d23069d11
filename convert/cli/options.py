"""The flags that follow from the recipe's options."""

from collections.abc import Callable, Collection
from typing import Any

import click

from convert.recipe import values
from convert.recipe.types import OPTIONS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_WHOLE, _REAL = (values.count, values.index), (values.positive, values.share, values.fraction)


def recipe_flags(command: str, *, without: Collection[str] = ()) -> Decorator:
    """A flag that is not given is None, so it leaves the recipe's value alone."""
    keys = [
        key for key, each in OPTIONS.items() if each.usage and command in each.commands and key not in without
    ]

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for key in reversed(keys):
            function = _flag(key)(function)
        return function

    return decorate


def _flag(key: str) -> Decorator:
    option = OPTIONS[key]
    flags, default, repeats = option.flags, option.default, option.default in ((), {})
    shown = "on" if default is True else f"{default:g}" if type(default) in (int, float) else default
    text = (
        option.usage.partition(": ")[2]
        + " Repeatable." * repeats
        + (f"  [default: {shown}]" if shown else "")
    )
    if not option.metavar:
        return click.option(f"{flags[0]}/--no-{flags[0][2:]}", key, default=None, help=text)
    kind = int if option.parse in _WHOLE else float if option.parse in _REAL else str
    return click.option(
        *flags, key, type=kind, multiple=repeats, callback=_unless_empty, metavar=option.metavar, help=text
    )


def _unless_empty(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
    return None if given == () else given
