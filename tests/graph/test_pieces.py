import subprocess
import sys

from convert.graph.editable import to_editable
from convert.graph.pieces import Cutter
from convert.graph.store import StoredModel
from convert.runtime.type_inference import with_types
from tests.models import build, normal


def test_a_piece_with_an_empty_bias_loads_with_the_runtimes_fusions(tmp_path):
    """In a process of its own, since the failure is a crash."""
    text = 'g (float[3,2] x) => (float[3,2] y) { t = Tanh(x)  y = LayerNormalization(t, s, "") }'
    model = with_types(StoredModel(build(text, s=normal(2)), tmp_path))
    _, piece = Cutter(model, to_editable(model).graph).pieces([0, 1])
    assert list(piece.proto.graph.node[0].input) == ["t", "s"]
    program = "import sys, convert, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", program, piece.save()]).returncode == 0
