"""--junit and --markdown."""

import html
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from convert.report.markup import as_markdown
from convert.report.terminal import printable
from tests.models import HOSTILE, assert_refused, half_declined, optimize, save, small_cnn, with_hostile_names

REPORTS = ("--junit", "reports/r.xml", "--markdown", "reports/r.md")
PLAIN = ("--no-simplify", "--no-rewrite")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def cases():
    """Each test case's name, and the kind of its result."""
    return [(case.get("name"), case[0].tag) for case in ElementTree.parse("reports/r.xml").iter("testcase")]


def rendered(workdir):
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = (lambda tag, _: tags.add(tag)), texts.append
    parser.feed(MARKDOWN.render((workdir / "reports/r.md").read_text()))
    return tags, "".join(texts)


@pytest.mark.parametrize(
    ("model", "flags", "code", "kinds"),
    [
        (small_cnn, [], 0, ["system-out", "system-out"]),
        (half_declined, [], 1, ["failure", "system-out"]),
        (half_declined, ["--no-placement-gate"], 0, ["skipped", "system-out"]),
        (small_cnn, ["--fp16-mode", "plain", "--tolerance", "1e-9"], 1, ["system-out", "failure"]),
    ],
)
def test_a_conversion_has_a_case_for_each_check(command, workdir, model, flags, code, kinds):
    assert command("optimize", save(model(), "m.onnx"), "--fp16", *PLAIN, *flags, *REPORTS).code == code
    assert cases() == list(zip(["placement (predicted)", "parity (emulated)"], kinds, strict=True))
    assert ElementTree.parse("reports/r.xml").getroot().get("failures") == str(code)
    assert ("FAILED" in rendered(workdir)[1]) == bool(code)


def test_audit_and_validate_write_them_too(command, workdir):
    models = [save(small_cnn(), "good.onnx"), save(half_declined(), "split.onnx"), "absent.onnx"]
    assert command("audit", *models, *REPORTS).code == 2
    assert [kind for _, kind in cases()] == ["system-out", "failure", "error"]
    assert "1 of 3 passed" in rendered(workdir)[1]
    assert command("validate", optimize(workdir, small_cnn()).bundle, *REPORTS).code == 0
    assert cases() == [("parity (on the CPU)", "system-out")]


def test_an_error_replaces_an_earlier_pass(command):
    assert command("audit", save(small_cnn(), "m.onnx"), *REPORTS).code == 0
    assert command("export", "absent.toml", *REPORTS).code == 2
    assert cases() == [("export", "error")]


@pytest.mark.parametrize("name", ["optimize", "audit", "batch"])
def test_names_stay_text(command, workdir, name):
    file = save(with_hostile_names(half_declined()), workdir / f"{HOSTILE.replace('/', '')}.onnx")
    outcome = command(name, file, *(PLAIN if name != "audit" else ()), *REPORTS)
    assert outcome.code == 1 and "\x1b" not in outcome.out + outcome.err
    assert "<script>" in next(ElementTree.parse("reports/r.xml").iter("testsuite")).get("name")
    tags, text = rendered(workdir)
    assert tags <= {"h2", "table", "thead", "tbody", "tr", "th", "td", "br", "strong"}
    assert printable(HOSTILE.replace("/", "")) in text


@given(st.text("ab1. \n\t*_`~[]()<>&#!|\\-+=:/", max_size=12))
def test_any_text_comes_out_of_markdown_as_it_went_in(text):
    page = MARKDOWN.render(as_markdown(text)).removeprefix("<p>").removesuffix("</p>\n")
    assert "<" not in page and html.unescape(page) == printable(text).strip()


def test_a_model_is_not_overwritten_by_a_report(command, workdir):
    first, second = save(small_cnn(), workdir / "a.onnx"), save(small_cnn(), workdir / "b.onnx")
    assert_refused(command("audit", "--markdown", first, second), 2, "--markdown")
    assert first.read_bytes() == second.read_bytes()
