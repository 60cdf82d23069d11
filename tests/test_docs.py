"""The manual against the product."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from convert.cli.main import cli
from tests.models import copying, optimize, save, small_cnn

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
        assert not anchor or anchor in [each.lower().replace(" ", "-") for each in headings], (target, anchor)
    for line in re.findall(r"^convert (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)
        assert cli.commands[name].make_context(name, arguments).params


def test_every_page_command_and_manifest_field_is_listed(tmp_path):
    def missing(names, page, form):
        return [name for name in names if form.format(name) not in (ROOT / page).read_text()]

    assert missing([page.name for page in PAGES[1:]], "README.md", "(docs/{}") == []
    assert missing(cli.commands, "docs/commands.md", "`{}") == []
    assert missing(optimize(tmp_path, small_cnn()).manifest, "docs/manifest.md", "`{}`") == []


def test_the_workflows_commands_build_and_validate(workdir, stand_in):
    """All but the doctor, which rightly finds no GPU."""
    jobs = yaml.safe_load(blocks(ROOT / "docs/ci.md", "yaml")[0])["jobs"]
    build, validate = ([step["run"] for step in job["steps"] if "run" in step][-1] for job in jobs.values())
    (workdir / ".venv").symlink_to(sys.prefix)
    (workdir / "recipes").mkdir()
    save(copying(), "net.onnx")
    for name in "ab":
        (workdir / f"recipes/{name}.toml").write_text('source = "../net.onnx"\nsimplify = false')

    def run(script):
        environment = os.environ | {"GITHUB_STEP_SUMMARY": "summary"}
        return subprocess.run(["bash", "-ec", script], env=environment).returncode

    assert [run(build.replace("${{ matrix.shard }}", shard)) for shard in "12"] == [0, 0]
    assert "passed" in (workdir / "summary").read_text()
    assert run(validate.replace("/srv/venv", sys.prefix)) == 3
    # The stand-ins cannot compute the Casts to FP16.
    assert run(validate.replace("/srv/venv", str(stand_in("rocm").folder))) == 1
    manifests = [json.loads(path.read_text()) for path in workdir.glob("artifacts/*/manifest.json")]
    assert [each["validations"][0]["parity"]["basis"] for each in manifests] == ["observed", "observed"]
