"""Files from the Hugging Face hub, with a quick and clear failure when it does not answer."""

from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from convert.errors import BadInputError, MissingRequirementError, brief, require

ANSWER_SECONDS = 8


@dataclass(frozen=True)
class HubModel:
    repository: str
    revision: str | None
    cached_only: bool

    def download(self, filename: str) -> Path:
        hub = require("huggingface_hub", "torch")
        return Path(
            hub.hf_hub_download(
                self.repository, filename, revision=self.revision, local_files_only=self.cached_only
            )
        )


def find_on_hub(reference: str, weights_files: tuple[str, ...], alternatives: str) -> HubModel:
    """Resolve `hf:ORG/NAME[@REVISION]`. The hub's client fetches what the cache lacks, if the hub answers."""
    hub = require("huggingface_hub", "torch")
    repository, _, stated = reference.removeprefix("hf:").partition("@")
    revision = stated or None
    try:
        cached = any(
            isinstance(hub.try_to_load_from_cache(repository, name, revision=revision), str)
            for name in weights_files
        )
        url = hub.hf_hub_url(repository, "config.json", revision=revision)
    except ValueError as error:
        raise BadInputError(
            f"{reference!r} is not a model's name on the hub.", "Write hf:ORG/NAME."
        ) from error
    try:
        # The download itself retries for minutes, so first ask one question with a deadline.
        hub.get_hf_file_metadata(url, timeout=ANSWER_SECONDS)
    except hub.errors.EntryNotFoundError:
        pass  # the repository is there; not every one has a config
    except Exception as error:
        if _status_of(error) == HTTPStatus.TOO_MANY_REQUESTS:
            return HubModel(repository, revision, cached_only=False)  # the download waits, and tries again
        if cached:
            return HubModel(repository, revision, cached_only=True)
        raise cannot_fetch(reference, error, alternatives) from error
    return HubModel(repository, revision, cached_only=False)


def cached_snapshot(reference: str, *, must_be_current: bool) -> Path:
    """The folder from which `find_on_hub` last served this. Raises OSError when there is none."""
    hub = require("huggingface_hub", "torch")
    repository, _, revision = reference.removeprefix("hf:").partition("@")
    home = Path(
        require("huggingface_hub.constants", "torch").HF_HUB_CACHE, f"models--{repository.replace('/', '--')}"
    )
    if len(revision) == 40:
        return home / "snapshots" / revision
    commit = current = (home / "refs" / (revision or "main")).read_text().strip()
    if must_be_current:
        try:
            url = hub.hf_hub_url(repository, "config.json", revision=revision or None)
            current = hub.get_hf_file_metadata(url, timeout=ANSWER_SECONDS).commit_hash
        except hub.errors.EntryNotFoundError as error:
            current = error.response.headers.get("X-Repo-Commit")
        except Exception:
            pass  # loading would fall back on the same folder
    if current != commit:
        raise OSError(f"{reference} has moved on")
    return home / "snapshots" / commit


def cannot_fetch(what: str, error: Exception, alternatives: str) -> MissingRequirementError:
    if (status := _status_of(error)) in (401, 403, 404):
        cause = f"the hub answers {status}; check the name, and set HF_TOKEN for a private or gated model"
    else:
        cause = brief(error, 160).rstrip(".")
    return MissingRequirementError(f"Cannot fetch {what}: {cause}.", alternatives)


def _status_of(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def pinned_file(reference: str, filename: str) -> Path | None:
    """A cached file of a pinned commit cannot have changed, so the hub need not be asked."""
    repository, _, revision = reference.removeprefix("hf:").partition("@")
    with suppress(ValueError):  # a bad name, which `find_on_hub` reports
        cached = require("huggingface_hub", "torch").try_to_load_from_cache(
            repository, filename, revision=revision or None
        )
        return Path(cached) if isinstance(cached, str) and len(revision) == 40 else None
    return None
