"""Which of a model's classes each of the data's is."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

from convert.errors import BadInputError, did_you_mean

_SYNSET = re.compile(r"n\d{8}\b")
_NUMBER = re.compile(r"\d{1,9}(\.0*)?")
_IMAGENET_CLASSES = 1000
_SPLITS = {"train", "val", "valid", "validation", "test"}
_NAMED = 5
_GIVE_LABELS = "Give the model's classes in its order, under the data's names, with --labels FILE."


def match_classes(
    names: Sequence[str], labels: Sequence[str], model: str
) -> tuple[dict[str, int], list[str]]:
    """The model's index for each name, and notes. Numbers are indices only if they are not its labels."""
    known: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(3)]  # the surest way first
    for index, label in enumerate(labels):
        for table, keys in zip(known, ([label], [_plain(label)], _aliases(label)), strict=True):
            for key in keys:
                table[key].add(index)
    found = {
        name: known[0].get(name) or known[1].get(_plain(name)) or known[2].get(_plain(name)) for name in names
    }
    if missing := [name for name in names if not found[name]]:
        if all(map(_NUMBER.fullmatch, names)) and (
            missing == list(names) or not all(map(str.isdecimal, labels))
        ):
            note = f"The data's classes are numbers, and were taken as the places of the classes of {model}."
            return {name: int(float(name)) for name in names}, [note] * bool(labels)
        if len(names) == _IMAGENET_CLASSES == (len(labels) or len(names)) and all(
            map(_SYNSET.fullmatch, names)
        ):
            return {name: index for index, name in enumerate(sorted(names))}, []  # ImageNet's own order
        raise _unmatched(missing, labels, model)
    for name in (name for name in names if len(found[name] or ()) > 1):
        raise BadInputError(f"{model} has several classes that are called {name!r}.", _GIVE_LABELS)
    return {name: min(found[name] or ()) for name in names}, []


def _plain(name: str) -> str:
    plain = re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()
    return str(int(float(plain))) if _NUMBER.fullmatch(name.strip()) else plain


def _aliases(label: str) -> Iterator[str]:
    """ImageNet's are listed as in "n01440764 tench, Tinca tinca"."""
    yield from _SYNSET.findall(label)
    yield from map(_plain, _SYNSET.sub("", label).split(","))


def _unmatched(missing: Sequence[str], labels: Sequence[str], model: str) -> BadInputError:
    listed = ", ".join(map(repr, missing[:_NAMED])) + (
        f" and {len(missing) - _NAMED:,} more" if missing[_NAMED:] else ""
    )
    if _SPLITS.issuperset(map(str.lower, missing)):
        return BadInputError(
            f"The folders {listed} are splits, and not classes.", "Name one of them with --data."
        )
    if not labels:
        return BadInputError(
            f"{model} has no names for its classes, so {listed} cannot be matched.", _GIVE_LABELS
        )
    own = ", ".join(map(repr, labels[:3]))
    cause = f"The data has {listed}, which {model} has no class for: its own begin with {own}."
    return BadInputError(cause, f"{did_you_mean(missing[0], labels)} {_GIVE_LABELS}".strip())
