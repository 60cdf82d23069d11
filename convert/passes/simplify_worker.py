"""Runs onnxsim in a process of its own, where it can crash or be stopped.

PYTHON -P simplify_worker.py MODEL RESULT LARGEST_FOLDED_KB
"""

import sys

# The first two write com.microsoft operators. The others fuse plain arithmetic, which every AMD
# release runs, into operators that some of them leave to the CPU.
_SKIPPED = [
    "fuse_attention",
    "fuse_gqa",
    "fuse_gelu",
    "fuse_layer_norm",
    "fuse_lp_normalization",
    "fuse_rms_norm",
    "fuse_rope",
]


def main(model: str, result: str, largest_folded_kb: str) -> None:
    sys.modules["torch"] = None  # type: ignore[assignment]  # onnxsim would spend seconds importing it
    import onnxsim

    onnxsim.simplify(
        model,
        output_path=result,
        skipped_optimizers=_SKIPPED,
        tensor_size_threshold=f"{largest_folded_kb}KB",
        inline_functions=True,
        certify=False,
        external_data_threshold="1MB",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
