"""Reports for CI, as files."""

from collections.abc import Sequence
from pathlib import Path

from convert.errors import BadInputError
from convert.report.junit import render_junit
from convert.report.markdown import render_markdown
from convert.report.suites import Suite
from convert.system.folders import replacing

_NOT_REPORTS = (
    *(".onnx", ".data", ".toml", ".npz", ".npy", ".json"),
    *(".py", ".pt", ".pth", ".pt2", ".keras", ".h5"),
)


def write_reports(command: str, suites: Sequence[Suite], junit: Path | None, markdown: Path | None) -> None:
    for flag, path, render in (("--junit", junit, render_junit), ("--markdown", markdown, render_markdown)):
        if path is None:
            continue
        # As when the flag is taken for a switch: convert audit --markdown a.onnx b.onnx
        if path.suffix.lower() in _NOT_REPORTS or path.is_dir():
            raise BadInputError(
                f"{flag} needs a report file to write, not {path}.", "Give a .xml or .md file."
            )
        with replacing(path) as partial:
            partial.write_text(render(command, suites), encoding="utf-8")
