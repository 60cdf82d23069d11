import os
import re
import subprocess
import sys
from pathlib import Path

from tests.amd.real_migraphx import computing_python

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorial_works_as_written(workdir):
    own = {
        "SERVING_PYTHON": str(computing_python()),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    codes, output = [], ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL):
        if language in ("python", "toml"):
            (workdir / block.split()[1]).write_text(block)
        for line in block.splitlines() if language == "sh" else ():
            done = subprocess.run(line, shell=True, env=os.environ | own, capture_output=True, text=True)
            assert done.returncode == line.endswith("# exits 1"), done.stdout + done.stderr
            codes, output = [*codes, done.returncode], done.stdout
        for line in block.splitlines() if language == "text" else ():
            assert line.removesuffix(" …") in output
    assert codes == [0, 1, 0, 1, 0, 0, 0]
