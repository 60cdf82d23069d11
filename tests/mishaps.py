"""Replaces a bundle again and again, with a mishap one step later each time, until a run gets through.

python -m tests.mishaps kill|full stages|files SOURCE OLD_BUNDLE

Each line is JSON: the step, how the run ended, the hash of the whole bundle that it left, and that of
the bundle which the next run makes with the cache that it left.
"""

import errno
import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import onnxruntime  # noqa: F401

import convert.pipeline.build
from convert.bundle.reading import Bundle
from convert.errors import as_convert_error
from convert.system.hashing import sha256_of

PLACE, CACHE, STEP = Path("out/bundle").absolute(), Path("cache").absolute(), Path("step")


def make(source, **options):
    if source.endswith(".onnx"):
        return convert.optimize(source, fp16=True, simplify=False, output=PLACE, **options)
    return convert.export(source, fp16=True, inputs=["1x4"], output=PLACE, **options)


def make_with_mishap(mishap, steps, source, number):
    counter = itertools.count()

    def step(name):
        if next(counter) == number:
            STEP.write_text(name)
            if mishap == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")

    def on_file(event, arguments):
        writes = event == "open" and arguments[2] & os.O_CREAT
        changes = event in ("os.rename", "os.mkdir") or (event == "shutil.rmtree" and mishap == "kill")
        if (writes or changes) and str(arguments[0]).startswith((str(PLACE.parent), str(CACHE))):
            step(f"{event} {Path(arguments[0]).name}")

    if steps == "files":
        sys.addaudithook(on_file)
    make(source, progress=lambda stage: steps == "stages" and stage.seconds is None and step(stage.name))


def in_fork(work, *arguments):
    if not (child := os.fork()):
        try:
            work(*arguments)
        except Exception as error:
            os._exit(as_convert_error(error).exit_code)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def whole_bundle():
    assert (PLACE / "report.html").read_text().endswith("</html>\n")
    return sha256_of(Bundle(PLACE).graphs[0].model)


def main(mishap, steps, source, old):
    os.environ["CONVERT_CACHE_DIR"] = str(CACHE)
    if not source.endswith(".onnx"):
        import torch.onnx  # noqa: F401
    for number in itertools.count():
        for folder in (PLACE, CACHE):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(old, PLACE)
        STEP.write_text("")
        code = in_fork(make_with_mishap, mishap, steps, source, number)
        line = {"step": STEP.read_text(), "code": code, "left": whole_bundle()}
        if steps == "files":
            line["next"] = in_fork(make, source) or whole_bundle()
        print(json.dumps(line), flush=True)
        if not line["step"]:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
