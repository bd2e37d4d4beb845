"""Where a model and the files beside it are: in a folder, or on the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import unquote

from tensorplan.errors import ModelError, TensorplanError, UsageError
from tensorplan.files import ModelFiles

_HUB_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<file>.+)")


@dataclass(frozen=True)
class HubFile:
    repo: str
    revision: str | None
    file: str

    def download(self) -> Path:
        from huggingface_hub import hf_hub_download

        revision = self.revision and unquote(self.revision)
        try:
            return Path(hf_hub_download(self.repo, self.file, revision=revision))
        except Exception as error:  # the client raises its own errors, its transport's and OSError
            cause = " ".join(str(error).split())
            raise TensorplanError(f"cannot download {self.file}: {cause}") from error


@dataclass(frozen=True)
class Location:
    path: Path
    hub: HubFile | None = None
    files: ModelFiles = field(default_factory=ModelFiles)

    @classmethod
    def of(cls, address: str) -> Location:
        if not address.startswith("hf://"):
            return cls(Path(address).expanduser().absolute())
        if not (parts := _HUB_ADDRESS.fullmatch(address)):
            raise UsageError("expected hf://owner/repo/path or hf://owner/repo@revision/path")
        hub = HubFile(**parts.groupdict())
        return cls(hub.download(), hub)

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
        return HubFile(self.hub.repo, self.hub.revision, str(file)).download()

    def contains(self, path: Path) -> bool:
        """Whether `path`, with links followed, belongs with the model.

        A Hugging Face cache links every file into one folder of blobs, the model file too.
        """
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        caches = [p.parent / "blobs" for p in self.path.parents if p.name == "snapshots"]
        target = path.resolve()
        return any(target.is_relative_to(folder.resolve()) for folder in (*folders, *caches))
