"""Files on the Hugging Face hub, named as hf://org/repo[@revision]/file."""

import posixpath
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from qbench.support.errors import QbenchError

HUB_PREFIX = "hf://"

_FORM = f"{HUB_PREFIX}org/repo[@revision]/file"
_WEB_ADDRESS = re.compile(
    r"(https?:/+)?(www\.)?(huggingface|hf)\.co/(?P<repository>((datasets|spaces)/)?[^/?#]+/[^/?#]+)"
    r"(/(blob|resolve|raw|tree)/(?P<revision>[^/?#]+)(/(?P<path>[^?#]*?))?)?/?([?#].*)?"
)
# A Path turns hf:// into hf:/.
_BARE_NAME = re.compile(r"(hf:/?)?(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[^/]+))?(/(?P<path>.+))?")
_SNAPSHOTS = re.compile(r"/(models|datasets|spaces)--[^/]+/snapshots$")


def is_hub_name(name: object) -> TypeGuard[str]:
    return isinstance(name, str) and name.startswith(HUB_PREFIX)


def hub_hint(name: str, example_file: str = "") -> str:
    """For a name that is no local file, return a sentence with its hf:// form, or "" if it has none.

    Nothing is sent to the hub, since the name may as well be a mistyped path.
    """
    match = _WEB_ADDRESS.fullmatch(name) or _BARE_NAME.fullmatch(name)
    if not match:
        return ""
    if match.re is _BARE_NAME and (
        Path(name.split("/")[0]).exists() or match["repository"].endswith((".onnx", ".json"))
    ):
        return ""
    revision = "" if match["revision"] in (None, "main") else f"@{match['revision']}"
    path = match["path"] or example_file
    if example_file and not posixpath.splitext(path)[1]:  # a folder
        path = posixpath.join(path, posixpath.basename(example_file))
    return f" If it is on the Hugging Face hub, write {HUB_PREFIX}{match['repository']}{revision}{path and '/'}{path}"


class HubFile(NamedTuple):
    """The address of a file, or of a whole repository, on the Hugging Face hub."""

    repository: str
    path: str  # empty for the repository itself
    revision: str | None = None
    repo_type: str | None = None  # None for a model

    @classmethod
    def parse(cls, name: str) -> "HubFile":
        """Parse an hf:// name, without contacting the hub."""
        from huggingface_hub import HfFileSystem
        from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

        # The hub's `parse_hf_uri` is missing from the versions that optimum-onnx needs, but its file system parses
        # names in all of them. Its check that the repository exists is left to the download, which works offline.
        class Parser(HfFileSystem):
            def _repo_and_revision_exist(self, *_: object, **__: object) -> tuple[bool, None]:
                return True, None

        malformed = f"{name} is not the name of a file on the hub. Write it as {_FORM}."
        try:
            parsed: Any = Parser(skip_instance_cache=True).resolve_path(name)
            validate_repo_id(parsed.repo_id)
        except (ValueError, NotImplementedError, OSError, AttributeError) as error:  # the last two, for a bucket
            raise QbenchError(malformed) from error
        if "/" not in parsed.repo_id:
            raise QbenchError(malformed)
        revision = None if parsed.revision == "main" else parsed.revision
        return cls(
            parsed.repo_id, parsed.path_in_repo, revision, None if parsed.repo_type == "model" else parsed.repo_type
        )

    def __str__(self) -> str:
        kind = f"{self.repo_type}s/" if self.repo_type else ""
        revision = f"@{self.revision.replace('/', '%2F')}" if self.revision else ""
        return f"{HUB_PREFIX}{kind}{self.repository}{revision}/{self.path}".removesuffix("/")

    def sibling(self, relative_path: str) -> "HubFile":
        """Return the address of another file, given its path relative to this file's folder."""
        return self._replace(path=posixpath.normpath(posixpath.join(posixpath.dirname(self.path), relative_path)))

    def at_commit_of(self, download: Path) -> "HubFile":
        """Pin the revision, so that further files go into the same snapshot even if the branch has moved since."""
        return self._replace(revision=download.parents[self.path.count("/")].name)

    def download(self) -> Path:
        """Return the file in the hub's cache, fetching it if need be."""
        import huggingface_hub

        options = {name: value for name in ("revision", "repo_type") if (value := getattr(self, name))}
        try:
            path = Path(huggingface_hub.hf_hub_download(self.repository, self.path, **options))
        except Exception as error:  # the hub client has no common base for its errors
            raise QbenchError(
                f"Cannot download {self}: {str(error).rstrip('.')}. Names have the form {_FORM}."
            ) from error
        if path.is_dir():  # the client gives any folder that its cache has
            raise QbenchError(f"{self} is a folder. Add the name of the file in it.")
        return path

    def download_if_present(self) -> Path | None:
        """Download the file, or return None if the repository does not have it."""
        from huggingface_hub.errors import EntryNotFoundError

        try:
            return self.download()
        except QbenchError as error:
            if isinstance(error.__cause__, EntryNotFoundError):
                return None
            raise


def blob_folders(folder: Path) -> list[Path]:
    """Return the folders that a snapshot in the hub's cache links into, or none if `folder` is not in a snapshot.

    They are its repository's blobs, and those that the whole cache shares.
    """
    repositories = (parent.parent for parent in folder.parents if _SNAPSHOTS.search(parent.as_posix()))
    return [owner / "blobs" for repository in repositories for owner in (repository, repository.parent)]
