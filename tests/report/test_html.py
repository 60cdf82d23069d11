"""report.html, as headless Chromium shows it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from selenium import webdriver

from convert.report.html.graph_map import MOST_DOTS, _columns
from convert.report.html.page import render_html
from convert.results.manifest import Manifest
from tests.models import HOSTILE, build, half_declined, normal, optimize, small_cnn, with_hostile_names

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture(scope="module")
def browser():
    program, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = [
        "--headless",
        "--window-size=1200,900",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
    ]
    flags += ["--disable-dev-shm-usage", "--no-proxy-server"]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):  # as root, it does not start otherwise
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


def show(browser, path):
    """Also checks that the page asks for nothing else, runs nothing, and fits its window."""
    browser.get_log("performance")
    browser.get(path.as_uri())
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {
        each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in asked if not url.startswith(("data:", "chrome"))} == {path.as_uri()}
    assert (browser.get_log("browser"), find(browser, "script, img, iframe, a")) == ([], [])
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def tooltips(browser, selector):
    return [each.get_attribute("textContent") for each in find(browser, f"{selector} title")]


def centre(element):
    box = element.rect
    return round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)


def test_the_map_colours_by_device_and_rings_the_root_cause(browser, tmp_path):
    result = optimize(tmp_path, half_declined(), placement_gate=True)
    show(browser, result.bundle / "report.html")
    assert find(browser, "h1")[0].text == "source FP32: failed placement, not run on an AMD GPU"
    assert "Placement on ort-1.27-migraphx (predicted)" in [each.text for each in find(browser, "h2")]
    assert tooltips(browser, "#graph .cpu") == ["Shrink node_middle: cpu [op-not-listed]"]
    (first, last), (middle,), (ring,) = (find(browser, f"#graph .{kind}") for kind in ("gpu", "cpu", "ring"))
    assert centre(first)[0] < centre(middle)[0] < centre(last)[0]
    assert np.allclose(centre(ring), centre(middle), atol=2)
    assert first.value_of_css_property("fill") != middle.value_of_css_property("fill")
    assert len(find(browser, ".bar span")) == len(result.manifest["stages"])


def test_a_tensor_that_fp16_cannot_hold_is_drawn_above_the_limit(browser, tmp_path):
    model = build(
        "g (float[2,8] x) => (float[2,8] y) { m = MatMul(x, w)  big = Mul(m, k)  y = Div(big, k) }",
        w=normal(8, 8),
        k=3e4,
    )
    show(browser, optimize(tmp_path, model, fp16=True).bundle / "report.html")
    limit = centre(find(browser, "#ranges .limit")[0])[1]
    above = [each for each in find(browser, "#ranges circle") if centre(each)[1] < limit]
    assert [(each.get_attribute("class"), each.get_attribute("textContent")[:4]) for each in above] == [
        ("fp32", "big:")
    ]
    assert "Parity, by sample (emulated)" in [each.text for each in find(browser, "h2")]


def test_names_stay_text(browser, tmp_path):
    model = with_hostile_names(half_declined())
    result = optimize(tmp_path, model, fp16=True, rewrite=True, name=HOSTILE.replace("/", ""))
    show(browser, result.bundle / "report.html")
    assert "<script>" in browser.title and "<img src=x" in find(browser, "table")[0].text
    assert all("<script>" in each for each in tooltips(browser, "#ranges circle")[-1:])


def test_a_huge_graph_gives_a_small_page_that_keeps_its_one_cause_and_peak(browser, tmp_path):
    manifest = optimize(tmp_path, half_declined(), fp16=True).manifest
    count, nodes = 50_000, manifest["audit"]["nodes"]
    on_gpu, on_cpu = (
        next(node for node in nodes if node["placement"] == where) for where in ("migraphx", "cpu")
    )
    nodes[:] = [on_cpu if at == 777 else on_gpu for at in range(count)]
    manifest["graph"]["reads"] = [[], *([at] for at in range(count - 1))]
    manifest["fp16"]["peaks"] = [[f"t{at}", 3e38 if at == 777 else at % 9, False] for at in range(count)]
    (page := tmp_path / "huge.html").write_text(render_html(Manifest.from_json(manifest)))
    show(browser, page)
    assert page.stat().st_size < 10**6 and MOST_DOTS / 2 < len(find(browser, "#graph circle")) <= MOST_DOTS
    assert len(find(browser, "#graph .ring")) == 1 and "t777: 3e+38" in page.read_text()


def test_a_released_manifest_is_shown(browser, tmp_path):
    manifest = json.loads(
        (Path(__file__).parent.parent / "released/bundle-format-1/manifest.json").read_text()
    )
    (page := tmp_path / "old.html").write_text(render_html(Manifest.from_json(manifest)))
    show(browser, page)
    assert len(tooltips(browser, "#graph circle")) == len(manifest["audit"]["nodes"])


def test_the_manifest_records_the_edges(tmp_path):
    assert optimize(tmp_path, small_cnn()).manifest["graph"]["reads"] == [[], [0], [1], [2], [3]]


@given(st.lists(st.sets(st.integers(0, 60), max_size=3), min_size=1, max_size=60))
def test_every_node_stands_right_of_what_it_reads(wishes):
    reads = [sorted(source for source in sources if source < node) for node, sources in enumerate(wishes)]
    columns = _columns(reads)
    assert all(columns[source] < columns[node] for node, sources in enumerate(reads) for source in sources)
