"""Runs onnxsim in a process of its own, where it can crash or be stopped.

PYTHON -P worker.py FOLDER

It imports onnxsim, and then reads a line of JSON for each graph: the model and the result, as paths from
FOLDER, and the size in kB of the largest constant to fold. It answers each with an empty line.
"""

import gc
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

# The first two write com.microsoft operators. The others fuse plain arithmetic, which every AMD
# release runs, into operators that some of them leave to the CPU.
_SKIPPED = [
    *("fuse_attention", "fuse_gqa", "fuse_gelu", "fuse_layer_norm"),
    *("fuse_lp_normalization", "fuse_rms_norm", "fuse_rope"),
]


def main(folder: Path, answer: Callable[[], object] = lambda: None) -> None:
    sys.modules["torch"] = None  # type: ignore[assignment]  # onnxsim would spend seconds importing it
    import onnxsim

    gc.freeze()
    for line in sys.stdin:
        model, result, largest_folded_kb = json.loads(line)
        onnxsim.simplify(
            str(folder / model),
            output_path=str(folder / result),
            skipped_optimizers=_SKIPPED,
            tensor_size_threshold=f"{largest_folded_kb}KB",
            inline_functions=True,
            certify=False,
            external_data_threshold="1MB",
        )
        answer()
        gc.collect()


if __name__ == "__main__":
    gc.disable()  # nearly all that it allocates are modules
    answers = os.dup(1)
    os.dup2(2, 1)  # what onnxsim prints goes to the log
    main(Path(sys.argv[1]), lambda: os.write(answers, b"\n"))
    os._exit(0)
