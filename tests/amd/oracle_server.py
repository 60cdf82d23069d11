"""Runs under `computing_python`. For each folder named on its input, it tries FOLDER/model.onnx.

Each step has a process of its own, since MIGraphX aborts on many graphs.
Its arguments name further passes to leave out when it computes what the GPU compiler makes of a model.
"""

import json
import os
import re
import runpy
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort

REFERENCE = Path(__file__).parents[2] / "convert/runtime/child/reference.py"
SECONDS = 120
# The GPU compiler's passes whose results only a GPU can run. The others rearrange the arithmetic.
GPU_ONLY = """gpu::prefuse_ops fuse_attention fuse_reduce split_reduce gpu::fuse_mlir fuse_concat
    gpu::lowering eliminate_concat gpu::compile_miopen gpu::fuse_ops gpu::compile_hipblaslt replace_allocate
    adjust_allocation gpu::compile_ops promote_literals gpu::write_literals schedule memory_coloring
    sync_device preallocate_param eliminate_allocation check_context"""


def on_the_provider(folder, feeds):
    os.environ["PARTITIONS"] = str(folder / "partitions")
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 0, 1
    session = ort.InferenceSession(
        folder / "model.onnx", options, providers=["MIGraphXExecutionProvider"], enable_fallback=0
    )
    for at, feed in enumerate(feeds):
        np.savez(folder / f"values-{at}.npz", *session.run(None, feed))


def on_the_compiler(folder, feeds):
    """As the provider hands it over, and as MIGraphX's own tools would read the file."""
    shapes = {name: array.shape for name, array in feeds[0].items()}
    models = [str(each) for each in (*(folder / "partitions").iterdir(), folder / "model.onnx")]
    # Compiling takes most of the time, and the two are often the same program.
    for model in {listing(each, shapes, folder / "log"): each for each in models}.values():
        if misread := misread_operand(printed(migraphx.compile(model, shapes, "gpu"), folder / "log")):
            (folder / "misread").write_text(misread)


def through_the_passes(folder, feeds, skipped=()):
    """Saves the program that the GPU compiler's graph passes leave."""
    os.environ["MIGRAPHX_DISABLE_PASSES"] = ",".join([*GPU_ONLY.split(), *sys.argv[1:], *skipped])
    shapes = {name: array.shape for name, array in feeds[0].items()}
    file, options = folder / "passes.mxr", migraphx.get("file_options_create")
    migraphx.call("save", migraphx.compile(str(folder / "model.onnx"), shapes, "gpu"), bytes(file), options)
    # A program is compiled only once, so this one has to forget its target. The file is MessagePack.
    forgotten = b"\xa7targets\x90\xa8contexts\x90\xa7modules"
    file.write_bytes(re.sub(b"(?s)\xa7targets.*?\xa7modules", forgotten, file.read_bytes(), count=1))


def after_the_passes(folder, feeds):
    """That program, on the reference kernels."""
    # The reference target would merge a Pad into a pool that the GPU compiler has left apart from it.
    os.environ["MIGRAPHX_DISABLE_PASSES"] = "eliminate_pad"
    file, options = folder / "passes.mxr", migraphx.get("file_options_create")
    program = migraphx.get("load", bytes(file), options)
    settings = migraphx.get("compile_options_create")
    migraphx.call("program_compile", program, migraphx.get("target_create", b"ref"), settings)
    for at, feed in enumerate(feeds):
        np.savez(folder / f"passes-{at}.npz", *migraphx.run(program, feed))


def printed(program, log):
    start = log.stat().st_size
    migraphx.call("program_print", program)
    return log.read_bytes()[start:].decode(errors="replace")


def listing(model, shapes, log):
    """The parsed program's steps in their order, with each constant and input written out in place."""
    names, steps = {}, []
    for name, step in re.findall(
        r"^(\S+) = (.*)$", printed(migraphx.parse(model, shapes), log), re.MULTILINE
    ):
        if step.startswith(("@literal", "@param")):
            names[name] = step
        else:
            names[name] = f"#{len(steps)}"
            steps.append(re.sub(r"(?<=[(,])[^(),]+", lambda each: names.get(each[0], each[0]), step))
    return tuple(steps) or model


def attempt(step, folder, feeds):
    """The step's log, and its error if it had one."""
    if not (child := os.fork()):
        log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1)
        os.dup2(log, 2)
        signal.alarm(SECONDS)
        try:
            step(folder, feeds)
        except Exception as error:
            print(f"Raised: {error}", flush=True)
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    text = (folder / "log").read_text(errors="replace")
    said = re.search(r"(?:migraphx_\w+: Error:|Assertion|what\(\):|Raised:) .*", text)
    return text, status and (said[0][-300:] if said else f"signal {-status}")


def verdict(folder):
    (folder / "partitions").mkdir()
    feeds = [dict(np.load(path)) for path in sorted(folder.glob("in-*.npz"))]
    log, error = attempt(on_the_provider, folder, feeds)
    if error:
        return "provider", error
    if "Node placements" not in log or re.search(r"placed on \[CPU\w+\]\. Number of nodes: [1-9]", log):
        return "placement", "a node is on the CPU"
    if error := attempt(on_the_compiler, folder, feeds)[1]:
        return "compiler", error
    if (folder / "misread").exists():
        return "blas", (folder / "misread").read_text()
    # With its reductions left unfused, that pass can meet a graph that it never meets for a GPU.
    for skipped in ([], ["fuse_pointwise"]):
        _, error = attempt(partial(through_the_passes, skipped=skipped), folder, feeds)
        if not (error := error or attempt(after_the_passes, folder, feeds)[1]):
            return None
    return "passes", error


if __name__ == "__main__":
    # hipBLASLt would fill a workspace of 256 MiB for each product.
    os.environ |= {"MIGRAPHX_SET_GEMM_PROVIDER": "rocblas", "MIGRAPHX_GPU_COMPILE_PARALLEL": "1"}
    migraphx = runpy.run_path(str(REFERENCE))["Migraphx"]()
    misread_operand = runpy.run_path(str(Path(__file__).with_name("blas_calls.py")))["misread_operand"]
    for target in (b"ref", b"gpu"):
        migraphx.get("target_create", target)  # loads its library once, for all the children
    for line in sys.stdin:
        print(json.dumps(verdict(Path(line.rstrip("\n")))), flush=True)
