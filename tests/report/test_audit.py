import pytest

from convert.report.audit import print_audits
from convert.system.units import format_bytes, format_share
from tests.placement.graphs import NMS_PADDED_ROWS, audit, parse

SPLIT = """g (float[1,3,16,16] x) => (float[768] y) <int64[1] s = {768}> {
    c = Conv(x, w)\n h = Hardmax(c)\n y = Reshape(h, s) }"""


@pytest.fixture
def report(capsys):
    def render(result, **options):
        print_audits([result], **options)
        return capsys.readouterr().out

    return render


def test_the_verdict_comes_first_then_causes_then_what_they_drag_then_figures(report):
    text = report(audit(parse(SPLIT, w=(3, 3, 1, 1))))
    expected = [
        "Fails on ort-1.27-migraphx: 2 of 3 nodes run on the CPU.",
        *("Causes", "1 × Hardmax: not on the MIGraphX provider's list", "[op-not-listed] at h", "Fix: "),
        *("Also on the CPU", "[run-dropped] 1 Conv"),
        *("Compute on the GPU      20%", "MIGraphX partitions     1", "3.1 kB a run"),
        "Predicted without a GPU, by rules checked against a real build.",
    ]
    positions = [text.index(part) for part in expected]
    assert positions == sorted(positions)


def test_a_target_without_recordings_says_so(report):
    assert "by rules read from source" in report(audit(NMS_PADDED_ROWS, "rocm-6.4"))


def test_the_flag_for_a_warning_is_offered_only_while_it_is_needed(report):
    assert "--allow-warning nms-padded-output" in report(audit(NMS_PADDED_ROWS))
    allowed = ["nms-padded-output"]
    assert "--allow-warning" not in report(audit(NMS_PADDED_ROWS, allow_warnings=allowed), allowed=allowed)


def test_names_stay_text(report):
    model = parse(SPLIT, w=(3, 3, 1, 1))
    model.graph.node[1].name = "[bold]:smile:\x1b[2J\nPasses on everything"
    text = report(audit(model), every_node=True)
    assert text.count("[bold]:smile:\\x1b[2J\\nPasses on everything") == 2
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("share", "text"), [(1, "100%"), (0.99999, ">99.9%"), (0.25, "25%"), (1e-9, "<0.1%"), (0, "0%")]
)
def test_a_share_is_never_rounded_to_all_or_nothing(share, text):
    assert format_share(share) == text


def test_bytes():
    assert [format_bytes(count) for count in (12, 3072, 2_500_000_000)] == ["12 B", "3.1 kB", "2.5 GB"]
