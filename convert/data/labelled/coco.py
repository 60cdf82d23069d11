"""COCO's annotations of boxes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from convert.data.labelled.examples import Example, LabelledData, TrueBox
from convert.data.labelled.tables import find_file
from convert.errors import BadInputError, brief


def coco(file: Path, content: dict[str, Any]) -> LabelledData:
    boxes: dict[Any, list[TrueBox]] = defaultdict(list)
    problems = {}
    try:
        names = {each["id"]: str(each["name"]) for each in content["categories"]}
        pictures = sorted((each["id"], str(each["file_name"])) for each in content["images"])
        for each in content["annotations"]:
            if box := _box(each, names):
                boxes[each["image_id"]].append(box)
            else:
                problems[each["image_id"]] = "one of its annotations lacks a box or a known category"
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"{file} is not a file of COCO annotations: {type(error).__name__} {brief(error, 80)}."
        raise BadInputError(cause, "It needs images, annotations and categories.") from error
    # As in COCO itself: annotations/instances_val2017.json, and val2017 beside that folder.
    split, home = file.stem.rpartition("_")[2], file.absolute().parent
    folders = [
        root / name
        for root in (home, home.parent)
        for name in (split, f"images/{split}", "images", "data", "")
    ]
    lost = (boxes.keys() | problems.keys()) - {number for number, _ in pictures}

    def read() -> Iterator[Example]:
        for number, name in pictures:
            yield Example(
                name, find_file(name, file, folders), boxes.get(number, []), problems.get(number, "")
            )
        for number in sorted(map(str, lost)):
            yield Example(f"the image {number}", problem="it has annotations, but is not among the images")

    return LabelledData("boxes", read)


def _box(annotation: dict[str, Any], names: dict[Any, str]) -> TrueBox | None:
    try:
        left, top, width, height = box = tuple(map(float, annotation["bbox"]))
        label = names[annotation["category_id"]]
    except (KeyError, TypeError, ValueError):
        return None
    is_crowd = bool(annotation.get("iscrowd"))
    return TrueBox(label, (left, top, width, height), is_crowd=is_crowd) if math.isfinite(sum(box)) else None
