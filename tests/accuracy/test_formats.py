"""Labelled data, as people save it."""

import json

import numpy as np
import pytest

import convert
from convert.data.labelled.opening import open_data
from convert.evaluation.class_names import match_classes

TEXTS = [(('He said "no", twice',), "neg"), (("café; naïve",), "pos")]
TABLES = {
    "plain.csv": 'text,label\n"He said ""no"", twice",neg\ncafé; naïve,pos\n',
    "pandas.csv": ',Review,Sentiment\n0,"He said ""no"", twice",neg\n1,café; naïve,pos',
    "excel.CSV": 'Label;Text\n\nneg;"He said ""no"", twice"\npos;"café; naïve"\n;\n',
    "spaced.csv": 'label, body\nneg , "He said ""no"", twice"\npos, café; naïve\n',
    "glue.tsv": 'sentence\tlabel\nHe said "no", twice\tneg\ncafé; naïve\tpos\n',
    "bare.tsv": 'neg\tHe said "no", twice\npos\tcafé; naïve\n',
    "rows.jsonl": "".join(json.dumps({"id": 1, "text": text, "label": it}) + "\n\n" for (text,), it in TEXTS),
    "rows.json": "\n".join(json.dumps({"text": text, "label": it}) for (text,), it in TEXTS),
    "list.json": json.dumps([{"sentence": text, "class": it} for (text,), it in TEXTS], indent=1),
}


def read(path, task=None):
    return [(each.given, each.truth) if not each.problem else each.name for each in open_data(path, task)]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
@pytest.mark.parametrize("name", TABLES)
def test_tables_of_texts(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(TABLES[name], encoding, newline=newline)
    assert read(tmp_path / name) == TEXTS


@pytest.mark.parametrize("above", ["sep=;", "Reviews, 2024;", 'The "final label;\n\nExported;today;noon'])
def test_lines_above_the_header_are_named_and_not_taken_for_examples(tmp_path, above):
    (tmp_path / "a.csv").write_text(f"{above}\n{TABLES['excel.CSV']}")
    titles = [f"a.csv, line {at}" for at, line in enumerate(above.split("\n"), 1) if line]
    assert read(tmp_path / "a.csv") == [*titles, *TEXTS]


def test_pairs_stray_quotes_and_rows_that_cannot_be_read(tmp_path):
    write(
        tmp_path, {"a.tsv": 'premise\thypothesis\tlabel\n"Go\tWent\t1\nshort\t0\nA\tB\t\n"So" it\tgoes\t0\n'}
    )
    assert read(tmp_path / "a.tsv") == [
        (('"Go', "Went"), "1"),
        "a.tsv, line 3",
        "a.tsv, line 4",
        (('"So" it', "goes"), "0"),
    ]
    write(tmp_path, {"a.jsonl": '{"text": "a", "label": 0}\n{"text": \n[1]\n{"text": "b", "label": null}'})
    assert read(tmp_path / "a.jsonl") == [(("a",), "0"), *(f"a.jsonl, line {at}" for at in (2, 3, 4))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", "file_name,label\nimages/a b.JPG,cat\n"),
        ("labels.csv", "id,picture,kind\n7,images\\a b.JPG,cat\n"),
        ("metadata.jsonl", '{"image": {"path": "a b.JPG"}, "label": "cat"}'),
        ("labels.tsv", "HOME/images/a b.JPG\tcat"),
    ],
)
def test_tables_of_pictures(tmp_path, name, content):
    write(tmp_path, {name: content.replace("HOME", str(tmp_path)), "images/a b.JPG": ""})
    assert read(tmp_path / name) == read(tmp_path) == [(tmp_path / "images/a b.JPG", "cat")]


@pytest.mark.parametrize(
    "files",
    [
        {"1/2/1-2-0.txt": "so it goes"},
        {"1/2/1-2.trans.txt": "1-2-1 other\n1-2-0 so it goes\n"},
        {"metadata.csv": "file_name,transcription\n1/2/1-2-0.flac,so it goes"},
        {"test.tsv": "client_id\tpath\tsentence\tup_votes\nab\t1/2/1-2-0.flac\tso it goes\t2"},
        {"manifest.jsonl": '{"audio_filepath": "1/2/1-2-0.flac", "duration": 1.5, "text": "so it goes"}'},
    ],
)
def test_sounds_with_transcripts(tmp_path, files):
    write(tmp_path, files | {"1/2/1-2-0.flac": ""})
    assert (open_data(tmp_path).kind, read(tmp_path)) == (
        "transcripts",
        [(tmp_path / "1/2/1-2-0.flac", "so it goes")],
    )


@pytest.mark.parametrize(
    ("files", "given"),
    [
        ({"data.yaml": "path: /elsewhere\nval: images/val\nnames:\n  0: cat\n  1: dog"}, "data.yaml"),
        ({"data.yml": "val: ../images/val\nnc: 2\nnames: ['cat', 'dog']"}, ""),
        (
            {
                "data.yaml": "val: val.txt\nnames: [cat, dog]",
                "val.txt": "./images/val/a.png\r\nimages/val/b.png",
            },
            "",
        ),
        ({"classes.txt": "cat\ndog\n"}, ""),
    ],
)
def test_yolo(tmp_path, files, given):
    boxes = "1 0.5 0.5 0.5 0.25\r\n0 0 0 1 0 0.5 0.5\n\n"
    write(tmp_path, files | {"images/val/a.png": "", "images/val/b.png": "", "labels/val/a.txt": boxes})
    (_, found), (_, background) = read(tmp_path / given)
    assert [(it.label, it.box) for it in found] == [
        ("dog", (0.25, 0.375, 0.5, 0.25)),
        ("cat", (0, 0, 1, 0.5)),
    ]
    assert background == []
    write(tmp_path, {"labels/val/b.txt": "1 320 200 10 10"})
    assert read(tmp_path / given)[1].endswith("b.png")


@pytest.mark.parametrize(
    ("file", "picture"),
    [
        ("annotations/instances_val2017.json", "val2017/a.jpg"),
        ("_annotations.coco.json", "a.jpg"),
        ("result.json", "images/a.jpg"),
    ],
)
def test_coco(tmp_path, file, picture):
    content = {"images": [{"id": 4, "file_name": "a.jpg"}], "categories": [{"id": 18, "name": "dog"}]}
    content["annotations"] = [{"image_id": at, "category_id": 18, "bbox": [1, 2, 3, "4"]} for at in (4, 5)]
    write(tmp_path, {file: json.dumps(content), picture: ""})
    for given in (tmp_path, tmp_path / file):
        (path, (box,)), lost = read(given)
        assert (path, box.label, box.box, lost) == (tmp_path / picture, "dog", (1, 2, 3, 4), "the image 5")


def test_folders_of_texts_and_masks(tmp_path):
    texts = write(
        tmp_path / "t",
        {"pos/1.txt": "good", "neg/deep/2.txt": "bad", "__MACOSX/pos/1.txt": "", "README.txt": ""},
    )
    assert read(texts) == [(("bad",), "neg"), (("good",), "pos")]
    names = "JPEGImages/a.jpg", "JPEGImages/b.jpg", "JPEGImages/c.jpg", "masks/a.png", "masks/b_mask.PNG"
    masks = write(tmp_path / "m", dict.fromkeys(names, ""))
    assert read(masks) == [
        (masks / names[0], masks / names[3]),
        (masks / names[1], masks / names[4]),
        "c.jpg",
    ]


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("a.csv", "", "no row"),
        ("a.csv", "text,label\n", "no row"),
        ("a.csv", "text,x,z\na,b,c", "Its columns are text, x, z"),
        ("a.csv", 'text,label\n"open,1\nb,0\n', "line 2"),
        ("a.json", "{", "not valid JSON"),
        ("a.json", '{"images": 3}', "not a file of COCO"),
        ("a.json", "7", "not a file of COCO"),
        ("a.yaml", "- a", "YOLO"),
        ("a.yaml", "val: gone", "gone"),
        ("a.npz", "PK", "Cannot read"),
        ("a.xlsx", "", "no known kind"),
    ],
)
def test_what_is_no_data_is_refused_with_its_cause(tmp_path, name, content, phrase):
    with pytest.raises(convert.BadInputError, match=phrase):
        open_data(write(tmp_path, {name: content}) / name)


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        (["Golden_Retriever", "tench"], ["tench, Tinca tinca", "golden retriever"], [1, 0]),
        (["n01440764"], ["n02000000 other", "n01440764 tench"], [1]),
        (["1", "2"], ["2", "1"], [1, 0]),
        (["0", "1.0", "02"], ["NEGATIVE", "NEUTRAL", "POSITIVE"], [0, 1, 2]),
        (["10", "2"], [], [10, 2]),
        (["crane"], ["Crane", "crane"], [1]),
        (["0", "1"], ["1", "2"], "no class for"),
        (["crane"], ["crane", "crane"], "several classes"),
        (["cat"], [], "no names"),
        (["train", "val"], ["cat"], "splits"),
    ],
)
def test_classes_are_matched_by_name(names, labels, expected):
    if isinstance(expected, str):
        with pytest.raises(convert.BadInputError, match=expected):
            match_classes(names, labels, "it")
    else:
        assert list(match_classes(names, labels, "it")[0].values()) == expected


def test_arrays_in_any_order_and_with_labels_of_one_hot(tmp_path):
    rows = np.arange(6.0).reshape(3, 2)
    np.savez_compressed(tmp_path / "a.npz", x=np.asfortranarray(rows), y=[[0, 1], [1, 0], [1, 1]])
    (first, one), (second, zero), neither = read(tmp_path / "a.npz")
    assert ([*first["x"]], [*second["x"]], one, zero, neither) == ([0, 1], [2, 3], "1", "0", "a.npz[2]")
