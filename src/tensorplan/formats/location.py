"""Where a model and the files beside it are: in a folder, or on the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import quote

from tensorplan.errors import ModelError, TensorplanError, UsageError
from tensorplan.files import ModelFiles
from tensorplan.formats.folders import entry_of

_HUB_ADDRESS = re.compile(r"hf://|https?://")
_MODEL_FILE = re.compile(r"\.(onnx|onnxtxt|tflite|pb|pbtxt|pt2)$", re.IGNORECASE)
_MAX_MODELS_SHOWN = 30


@dataclass(frozen=True)
class HubFile:
    repo: str
    revision: str | None
    file: str
    kind: str = "model"  # of repository

    @classmethod
    def of(cls, address: str) -> HubFile:
        """From `hf://owner/repo/path`, or the address of a page on huggingface.co."""
        from huggingface_hub import parse_hf_uri

        try:
            uri = parse_hf_uri(address)
        except ValueError as error:
            raise UsageError(
                f"expected hf://owner/repo/path, or a file's page on huggingface.co ({error})"
            ) from error
        return cls(uri.id, uri.revision, uri.path_in_repo, uri.type)

    def download(self) -> Path:
        from huggingface_hub import hf_hub_download

        with _asking_the_hub(f"download {self.file}"):
            found = hf_hub_download(
                self.repo, self.file, revision=self.revision, repo_type=self.kind
            )
        return Path(found)

    def entry(self) -> HubFile:
        """The file that stands for this repository, or this folder of it."""
        from huggingface_hub import list_repo_files

        with _asking_the_hub(f"list {self.repo}"):
            files = list_repo_files(self.repo, revision=self.revision, repo_type=self.kind)
        folder = PurePosixPath(self.file)
        inside = [path for path in map(PurePosixPath, files) if path.is_relative_to(folder)]
        exports = [path for path in inside if _MODEL_FILE.search(path.name)]
        own = [path.name for path in inside if path.parent == folder]
        if name := entry_of(own, has_exports=bool(exports)):
            return replace(self, file=str(folder / name))
        kind = "" if self.kind == "model" else f"{self.kind}s/"
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        raise _choose_one([f"hf://{kind}{self.repo}{revision}/{path}" for path in exports])


@contextmanager
def _asking_the_hub(action: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError

    try:
        yield
    except GatedRepoError as error:
        raise TensorplanError(
            f"cannot {action}: the repository is gated. Accept its terms on its page and run "
            "`hf auth login`, or name a folder that has its files"
        ) from error
    except Exception as error:  # the client raises its own errors, its transport's and OSError
        raise TensorplanError(f"cannot {action}: {' '.join(str(error).split())}") from error


def _choose_one(models: Sequence[str]) -> UsageError:
    if not models:
        return UsageError(
            "there is no ONNX, TFLite, TensorFlow or .pt2 model here, and no config.json"
        )
    more = [f"and {len(models) - _MAX_MODELS_SHOWN} more"] * (len(models) > _MAX_MODELS_SHOWN)
    return UsageError("\n  ".join(["name one of its models:", *models[:_MAX_MODELS_SHOWN], *more]))


@dataclass(frozen=True)
class Location:
    path: Path
    hub: HubFile | None = None
    files: ModelFiles = field(default_factory=ModelFiles)

    @classmethod
    def of(cls, address: str) -> Location:
        if not _HUB_ADDRESS.match(address):
            return cls(Path(address).expanduser().absolute())
        hub = HubFile.of(address)
        if not PurePosixPath(hub.file).suffix[1:].isalnum():  # `int4-3.5-mini` is a folder
            hub = hub.entry()
        return cls(hub.download(), hub)

    def sibling(self, name: str) -> Location:
        """The location of a model that this file names."""
        hub = self.hub and replace(self.hub, file=str(PurePosixPath(self.hub.file).parent / name))
        return Location(self.fetch(name), hub)

    def beside(self, name: str) -> Path:
        """The path of a file that the model names, which may not be outside its folder."""
        relative = PureWindowsPath(name)  # which knows both kinds of separator, and drives
        if relative.anchor or not name or "\0" in name:
            raise ModelError(f"the weights' location '{name}' must be a relative path")
        normal = os.path.normpath(relative.as_posix())
        if Path(normal).parts[:1] == ("..",):
            raise ModelError(f"the weights' location '{name}' climbs out of the model's folder")
        return self.path.parent / normal

    def fetch(self, name: str) -> Path:
        """`beside`, downloaded if the model was."""
        path = self.beside(name)
        if self.hub is None:
            return path
        file = PurePosixPath(self.hub.file).parent / path.relative_to(self.path.parent).as_posix()
        return replace(self.hub, file=str(file)).download()

    def contains(self, path: Path) -> bool:
        """Whether `path`, with links followed, belongs with the model.

        A Hugging Face cache links every file into its repository's folder of blobs, and from there
        into a folder of blobs that all repositories share.
        """
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        repos = [folder.parent for folder in self.path.parents if folder.name == "snapshots"]
        caches = [root / "blobs" for repo in repos for root in (repo, repo.parent)]
        target = path.resolve()
        return any(target.is_relative_to(folder.resolve()) for folder in (*folders, *caches))
