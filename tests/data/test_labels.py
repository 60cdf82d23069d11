import pytest

import convert
from convert.data.labels import read_labels


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        (
            "l.txt",
            "tench \r\nshark, white\r\ncafé\r\n\r\n".encode("utf-16"),
            ["tench", "shark, white", "café"],
        ),
        ("l.txt", b"\n\ncat", ["", "", "cat"]),
        ("l.JSON", b'\xef\xbb\xbf["tench", null, 7]', ["tench", "1", "7"]),
        ("l.json", b'{"id2label": {"2": "cat", "0": "dog"}, "other": 1}', ["dog", "1", "cat"]),
        ("l.json", b'{"0": ["n01440764", "tench"]}', ["tench"]),
    ],
)
def test_each_name_keeps_its_number(tmp_path, name, content, labels):
    (tmp_path / name).write_bytes(content)
    assert read_labels(tmp_path / name) == labels


@pytest.mark.parametrize(("text", "cause"), [('["a",\n"b",]', "line 2"), ('{"cat": 0}', "'cat'")])
def test_bad_json_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "l.json").write_text(text)
    with pytest.raises(convert.BadInputError, match=cause):
        read_labels(tmp_path / "l.json")
