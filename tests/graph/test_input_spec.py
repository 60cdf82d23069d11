import pytest

from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec, parse_input_spec


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("input:1x3x224x224", InputSpec("input", (1, 3, 224, 224))),
        ("ids:1x128:int64", InputSpec("ids", (1, 128), "int64")),
        ("x:0:1x4:FP16", InputSpec("x:0", (1, 4), "float16")),
        ("x:0:8", InputSpec("x:0", (8,))),
        (" input:1, 3, 8, 8 ", InputSpec("input", (1, 3, 8, 8))),
        ("input:1×3X8x8", InputSpec("input", (1, 3, 8, 8))),
        ("flag:scalar:bool", InputSpec("flag", (), "bool")),
    ],
)
def test_forms_that_people_type(text, expected):
    assert parse_input_spec(text) == expected
    assert parse_input_spec(str(expected)) == expected


@pytest.mark.parametrize(
    "text", ["", "1x3x8x8", "x:", ":1x3", "x:1x0", "x:-1x3", "x:Nx3", "x:1.5", "x:1xx3", "x:1x3:real"]
)
def test_bad_forms(text):
    with pytest.raises(BadInputError):
        parse_input_spec(text)
