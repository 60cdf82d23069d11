"""Tells the form of labelled data from what is there."""

import json
from itertools import islice
from pathlib import Path

from convert.data.images import IMAGE_SUFFIXES
from convert.data.labelled import folders, yolo
from convert.data.labelled.arrays import arrays
from convert.data.labelled.coco import coco
from convert.data.labelled.examples import LabelledData
from convert.data.labelled.folders import child_named, data_files
from convert.data.labelled.tables import json_list, table
from convert.errors import BadInputError, brief
from convert.system.text_files import open_text

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")
_DESCRIPTIONS = (".yaml", ".yml")
_PICTURES = ("images", "image", "imgs", "img", "jpegimages")
_MASKS = ("masks", "mask", "segmentationclass", "labels", "annotations")
_FIX = (
    "Give a folder for each class, a CSV, TSV or JSON Lines table, COCO or YOLO annotations, "
    "images with masks, sounds with transcripts, or an .npz file: see docs/accuracy.md."
)


def open_data(path: Path, task: str | None = None) -> LabelledData:
    """The `task` decides whether the words beside a sound are its class or its transcript."""
    if not path.exists():
        raise BadInputError(f"The data {path} does not exist.", "Check the path.")
    try:
        data = _from_folder(path, task) if path.is_dir() else _from_file(path, task)
        first = next(iter(data), None)
        is_usable = any(not each.problem for each in data)
    except (OSError, UnicodeError) as error:
        raise BadInputError(f"Cannot read the data {path}: {brief(error)}.", "Check its files.") from error
    if not is_usable:
        why = f" For {first.name}: {first.problem.rstrip('.')}." if first else ""
        raise BadInputError(f"{path} holds no labelled example.{why}", _FIX)
    if data.kind == "boxes" and not data.classes:
        raise BadInputError(f"{path} has no box on any of its pictures.", "Check where the annotations are.")
    return data


def _from_file(file: Path, task: str | None) -> LabelledData:
    suffix, wants_transcripts = file.suffix.lower(), task in ("transcription", "generation")
    if suffix in _DESCRIPTIONS:
        return yolo.described(file)
    if suffix == ".npz":
        return arrays(file)
    if suffix == ".json":
        try:
            with open_text(file, "data") as text:
                content = json.load(text)
        except (ValueError, RecursionError) as error:
            if getattr(error, "msg", "") != "Extra data":  # else it is JSON Lines
                raise BadInputError(
                    f"{file} is not valid JSON: {brief(error, 120)}.", "Save it again."
                ) from error
        else:
            is_list = isinstance(content, list)
            return (
                json_list(file, content, wants_transcripts=wants_transcripts)
                if is_list
                else coco(file, content)
            )
    elif suffix not in (*_TABLES, ".txt"):
        raise BadInputError(f"{file} is no known kind of labelled data.", _FIX)
    return table(file, wants_transcripts=wants_transcripts)


def _from_folder(folder: Path, task: str | None) -> LabelledData:
    listings = _files(folder, (*_DESCRIPTIONS, *_TABLES)) or _coco_files(folder)
    described = [each for each in listings if each.suffix.lower() in _DESCRIPTIONS]
    if (pictures := child_named(folder, _PICTURES)) and not described:
        beside = filter(None, (child_named(folder, [name]) for name in _MASKS))
        if masks := next((each for each in beside if any(data_files(each, IMAGE_SUFFIXES))), None):
            return folders.masks(pictures, masks)
        if (folder / "labels").is_dir():
            return yolo.folder_of(pictures)
    if (listings := described or listings)[1:]:
        names = ", ".join(str(each.relative_to(folder)) for each in listings[:5])
        raise BadInputError(
            f"{folder} has several files of labels: {names}.", "Name one of them with --data."
        )
    if listings:
        return _from_file(listings[0], task)
    if folders.has_transcripts(folder) and task != "classification":
        return folders.transcripts(folder)
    firsts = islice(data_files(folder, IMAGE_SUFFIXES), 10)
    if any(yolo.labels_of(each) for each in firsts) and task in (None, "detection"):
        return yolo.folder_of(folder)
    return folders.class_folders(folder)


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    found = (each for each in folder.iterdir() if each.suffix.lower() in suffixes and each.name[0] != ".")
    return sorted(filter(Path.is_file, found))


def _coco_files(folder: Path) -> list[Path]:
    """A folder for each class may have other JSON beside it, such as the names of the classes."""
    inner = _files(folder / "annotations", (".json",)) if (folder / "annotations").is_dir() else []
    marks = ("coco", "annotations", "instances", "result")
    return inner or [
        each for each in _files(folder, (".json",)) if any(it in each.name.lower() for it in marks)
    ]
