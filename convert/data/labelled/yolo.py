"""Ultralytics' layout: images, and a text file of boxes for each in the labels folder beside them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from convert.data.images import IMAGE_SUFFIXES
from convert.data.labelled.examples import Example, LabelledData, TrueBox
from convert.data.labelled.folders import class_list, data_files
from convert.errors import BadInputError, brief, require
from convert.system.text_files import open_text, read_text


def described(file: Path) -> LabelledData:
    """From a data.yaml: its validation split."""
    yaml = require("yaml", "accuracy")
    fix = "It needs `val`, the pictures to validate on, and `names`."
    try:
        content = yaml.safe_load(read_text(file, "data set's description"))
        names, stated = content.get("names") or {}, content.get("val") or content["validation"]
        names = {
            int(at): str(name)
            for at, name in (enumerate(names) if isinstance(names, list) else names.items())
        }
    except (yaml.YAMLError, AttributeError, KeyError, ValueError, TypeError, RecursionError) as error:
        raise BadInputError(f"{file} does not describe a YOLO data set: {brief(error, 120)}.", fix) from error
    splits = [_split(file, content, str(each)) for each in (stated if isinstance(stated, list) else [stated])]
    return _data(lambda: (picture for split in splits for picture in _pictures(split)), names, file.parent)


def folder_of(pictures: Path) -> LabelledData:
    names = class_list(pictures.parent, pictures.parent / "labels", pictures)
    return _data(lambda: _pictures(pictures), dict(enumerate(names)), pictures)


def _split(file: Path, content: dict[str, Any], stated: str) -> Path:
    """`path` often names a place on another machine, and Roboflow writes one ../ too many."""
    root, stated = Path(str(content.get("path") or "")), stated.replace("\\", "/")
    places = [
        home / it
        for home in (file.parent / root, root, file.parent)
        for it in (stated, stated.removeprefix("../"))
    ]
    if found := next(filter(Path.exists, places), None):
        return found
    raise BadInputError(
        f"{file} names {stated}, which is not at {places[0]}.", "Correct its `path` or `val`."
    )


def _pictures(split: Path) -> Iterator[Path]:
    if split.is_dir():
        yield from data_files(split, IMAGE_SUFFIXES)
        return
    with open_text(split, "list of pictures") as lines:
        yield from (split.parent / line.strip().replace("\\", "/") for line in lines if line.strip())


def _data(pictures: Callable[[], Iterator[Path]], names: dict[int, str], home: Path) -> LabelledData:
    def read() -> Iterator[Example]:
        for picture in pictures():
            name = str(picture.relative_to(home) if picture.is_relative_to(home) else picture)
            try:
                yield Example(name, picture, _boxes(labels_of(picture), names))
            except BadInputError as error:
                yield Example(name, problem=error.cause)

    return LabelledData("boxes", read)


def labels_of(picture: Path) -> Path | None:
    """A picture without a file shows only background."""
    before, found, after = str(picture.absolute()).rpartition("/images/")
    places = [*[Path(f"{before}/labels/{after}")] * bool(found), picture]
    return next(filter(Path.is_file, (each.with_suffix(".txt") for each in places)), None)


def _boxes(file: Path | None, names: dict[int, str]) -> list[TrueBox]:
    lines = read_text(file, "file of boxes").split("\n") if file else []
    boxes = []
    for number, words in ((at, line.split()) for at, line in enumerate(lines, 1) if line.strip()):
        try:
            index, *values = map(float, words)
            if not index.is_integer() or not all(-0.01 <= each <= 1.01 for each in values):
                raise ValueError
            boxes.append(
                TrueBox(names[int(index)] if names else str(int(index)), _box(values), is_relative=True)
            )
        except (ValueError, KeyError):
            raise BadInputError(
                f"{file}, line {number}, is not a known class and a box from 0 to 1."
            ) from None
    return boxes


def _box(values: Sequence[float]) -> tuple[float, float, float, float]:
    """From a centre and a size, or from the corners of an outline."""
    if len(values) >= 6 and len(values) % 2 == 0:
        xs, ys = values[::2], values[1::2]
        return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
    x, y, width, height = values
    return x - width / 2, y - height / 2, width, height
