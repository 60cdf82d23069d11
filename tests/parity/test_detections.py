import numpy as np
import pytest

from tests.models import build, compare, normal

DETECTOR = """g (float[1,20,4] candidates, float[1,20] confidence)
    => (float[1,6,4] boxes, float[1,6] scores, int64[1,6] labels) {
    best, index = TopK(confidence, k)
    flat = Reshape(index, row)
    picked = Gather<axis=1>(candidates, flat)
    classes = Gather(table, index)
    boxes = Gather<axis=1>(picked, box_order)
    scores = Gather<axis=1>(best, score_order)
    labels = Gather<axis=1>(classes, label_order) }"""
IN_ORDER, SHUFFLED = np.arange(6), np.array([3, 0, 5, 1, 2, 4])


def detector(boxes=IN_ORDER, scores=IN_ORDER, labels=IN_ORDER):
    orders = {"box_order": boxes, "score_order": scores, "label_order": labels}
    return build(DETECTOR, k=np.array([6]), row=np.array([-1]), table=np.arange(20), **orders)


def test_reordered_detections_are_no_fault(tmp_path):
    parity = compare(tmp_path, detector(SHUFFLED, SHUFFLED, SHUFFLED), detector())
    assert parity.passed
    assert {(output.measure, output.agreement, output.relative_error) for output in parity.outputs} == {
        ("detections", 1, 0)
    }
    assert any("matched as sets" in note for note in parity.notes)


def test_boxes_that_lose_their_labels_are_a_fault(tmp_path):
    assert not compare(tmp_path, detector(SHUFFLED, SHUFFLED, IN_ORDER), detector()).passed


def test_a_repeated_detection_does_not_stand_in_for_a_lost_one(tmp_path):
    repeated = np.array([0, 1, 2, 3, 4, 4])
    lossy, feed = (
        detector(repeated, repeated, repeated),
        {"candidates": normal(1, 20, 4), "confidence": normal(1, 20)},
    )
    parity = compare(tmp_path, lossy, detector(), feed)
    assert (parity.passed, parity.outputs[0].agreement) == (False, pytest.approx(5 / 6))
    assert compare(tmp_path, lossy, detector(), feed, tolerances={"agreement": 0.8}).passed
    assert not compare(tmp_path, lossy, detector(), feed, tolerances={"agreement": 0.9}).passed


@pytest.mark.parametrize("column", [4, 5], ids=["score", "class"])
def test_large_boxes_do_not_excuse_a_wrong_score_or_class(tmp_path, column):
    text = "g (float[1,3,6] x) => (float[1,3,6] y) { y = Add(x, offset) }"
    rows = np.float32([[[10, 20, 600, 640, 0.9, 79], [5, 5, 300, 200, 0.8, 60], [50, 60, 70, 80, 0.7, 3]]])
    offset = np.zeros(6, np.float32)
    offset[column] = 1 if column == 5 else -0.3
    pair = (build(text, offset=offset), build(text, offset=offset * 0), {"x": rows})
    assert not compare(tmp_path, *pair, task="detection", tolerances={"fp32": 2e-2}).passed


def test_nms_rows_may_differ_in_order_but_not_in_number(tmp_path):
    def nms(limit, step):
        return build(
            """g (float[1,5,4] boxes, float[1,1,5] scores) => (int64[n,3] y) {
                found = NonMaxSuppression(boxes, scores, limit)
                y = Slice(found, start, end, axis, step) }""",
            limit=np.array([limit]),
            start=np.array([-99 * step]),
            end=np.array([99 * step]),
            axis=np.array([0]),
            step=np.array([step]),
        )

    corners = 10 * np.arange(5, dtype=np.float32)[None, :, None] + np.float32([0, 0, 5, 5])
    feed = {"boxes": corners, "scores": np.abs(normal(1, 1, 5))}
    assert compare(tmp_path, nms(4, -1), nms(4, 1), feed).passed
    assert compare(tmp_path, nms(3, 1), nms(4, 1), feed).failures[0].code == "shape-mismatch"


def test_a_plain_ranking_in_the_wrong_order_is_a_fault(tmp_path):
    text = """g (float[1,20] x) => (float[1,6] scores, int64[1,6] classes) {
        best, index = TopK(x, k)  scores = Gather<axis=1>(best, order)
        classes = Gather<axis=1>(index, order) }"""
    wrong, right = (build(text, k=np.array([6]), order=order) for order in (IN_ORDER[::-1], IN_ORDER))
    assert not compare(tmp_path, wrong, right).passed
    assert compare(tmp_path, wrong, right, {"x": np.float32([[1] * 6 + [0] * 14])}).passed, (
        "a tie has no order"
    )


def test_rows_keep_their_order_in_a_model_that_ranks_nothing(tmp_path):
    text = "g (float[1,6,4] x) => (float[1,6,4] y) { y = Gather<axis=1>(x, order) }"
    pair = (build(text, order=SHUFFLED), build(text, order=IN_ORDER))
    assert not compare(tmp_path, *pair).passed
    assert compare(tmp_path, *pair, task="detection").passed
