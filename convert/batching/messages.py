"""What goes to a worker, and what comes back."""

from dataclasses import dataclass
from pathlib import Path

from convert.batching.jobs import Job
from convert.errors import ConvertError
from convert.results.manifest import Manifest


@dataclass(frozen=True)
class JobRequest:
    job: Job
    folder: Path
    """What the job's paths are relative to."""
    existing: str | None
    """The fingerprint of the bundle that is in the job's place, if that is whole."""
    verbose: bool = False


@dataclass(frozen=True)
class JobOutcome:
    """With neither a manifest nor an error, the existing bundle is up to date."""

    manifest: Manifest | None = None
    error: ConvertError | None = None
    is_lost: bool = False
    """The error is the worker's and not the job's, so another attempt may succeed."""
    is_reused: bool = False
    """The manifest is the existing bundle's, with a new validation."""
    log: str = ""

    @property
    def has_passed(self) -> bool:
        return not self.error and (not self.manifest or self.manifest.passed)
