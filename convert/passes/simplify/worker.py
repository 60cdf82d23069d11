"""Runs onnxsim in a process of its own, where it can crash or be stopped.

PYTHON -P simplify_worker.py FOLDER

It imports onnxsim, and then waits for one line of JSON: the model and the result, as paths from FOLDER,
and the size in kB of the largest constant to fold.
"""

import gc
import json
import os
import sys
from pathlib import Path

# The first two write com.microsoft operators. The others fuse plain arithmetic, which every AMD
# release runs, into operators that some of them leave to the CPU.
_SKIPPED = [
    *("fuse_attention", "fuse_gqa", "fuse_gelu", "fuse_layer_norm"),
    *("fuse_lp_normalization", "fuse_rms_norm", "fuse_rope"),
]


def main(folder: Path) -> None:
    sys.modules["torch"] = None  # type: ignore[assignment]  # onnxsim would spend seconds importing it
    import onnxsim

    model, result, largest_folded_kb = json.loads(sys.stdin.readline())
    onnxsim.simplify(
        str(folder / model),
        output_path=str(folder / result),
        skipped_optimizers=_SKIPPED,
        tensor_size_threshold=f"{largest_folded_kb}KB",
        inline_functions=True,
        certify=False,
        external_data_threshold="1MB",
    )


if __name__ == "__main__":
    gc.disable()  # nearly all that it allocates are modules
    main(Path(sys.argv[1]))
    os._exit(0)
