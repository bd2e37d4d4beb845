"""Where a model and the files beside it are: in a folder, or on the Hugging Face Hub."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote

from tensorplan.errors import ModelError, TensorplanError, UsageError
from tensorplan.files import ModelFiles
from tensorplan.formats.folders import GGUF, entry_of, is_model_file

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_HUB_ADDRESS = re.compile(r"hf://|https?://")
_MAX_MODELS_SHOWN = 30
_RANGE_BYTES = 1 << 20  # that one request fetches of a file on the Hub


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

    def repository_files(self) -> list[str]:
        """Without a network, those that are in the cache."""
        from huggingface_hub import list_repo_files

        try:
            with _asking_the_hub(f"list {self.repo}"):
                return list_repo_files(self.repo, revision=self.revision, repo_type=self.kind)
        except TensorplanError:
            if not (snapshot := self._cached_snapshot()):
                raise
            files = (path for path in snapshot.rglob("*") if path.is_file())
            return [path.relative_to(snapshot).as_posix() for path in files]

    def _cached_snapshot(self) -> Path | None:
        from huggingface_hub import snapshot_download

        with suppress(OSError):
            return Path(
                snapshot_download(
                    self.repo, revision=self.revision, repo_type=self.kind, local_files_only=True
                )
            )
        return None

    def cached(self) -> Path | None:
        snapshot = self._cached_snapshot()
        return snapshot / self.file if snapshot and (snapshot / self.file).is_file() else None

    def fetch_range(self, start: int, length: int) -> tuple[bytes, int]:
        """Some of its bytes, and its size."""
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import (  # type: ignore[attr-defined]
            build_hf_headers,
            hf_raise_for_status,
            http_stream_backoff,
        )

        url = hf_hub_url(self.repo, self.file, revision=self.revision, repo_type=self.kind)
        headers = build_hf_headers() | {"Range": f"bytes={start}-{start + length - 1}"}
        with (
            _asking_the_hub(f"read {self.file}"),
            http_stream_backoff("GET", url, headers=headers, max_retries=1) as answer,
        ):
            hf_raise_for_status(answer)
            if "content-range" not in answer.headers:
                raise ConnectionError("the server sends only whole files")
            return answer.read(), int(answer.headers["content-range"].rpartition("/")[2])

    def entry(self) -> HubFile:
        """The file that stands for this repository, or this folder of it."""
        files = self.repository_files()
        folder = PurePosixPath(self.file)
        inside = [path for path in map(PurePosixPath, files) if path.is_relative_to(folder)]
        exports = [path for path in inside if is_model_file(path.name)]
        own = [path.name for path in inside if path.parent == folder]
        if name := entry_of(own, has_exports=bool(exports)):
            return replace(self, file=str(folder / name))
        kind = "" if self.kind == "model" else f"{self.kind}s/"
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        raise choose_one([f"hf://{kind}{self.repo}{revision}/{path}" for path in exports])


class _HubStream(io.RawIOBase):
    """A file on the Hub, of which only the parts that are read are fetched."""

    def __init__(self, file: HubFile) -> None:
        self._file, self._position = file, 0
        self._size: int | None = None
        self._cached: Path | None = None

    def _read_range(self, start: int, length: int) -> tuple[bytes, int]:
        """Once the Hub has failed to answer, the cache serves, so that it is not awaited again."""
        if self._cached is None:
            try:
                return self._file.fetch_range(start, length)
            except TensorplanError:
                if (cached := self._file.cached()) is None:
                    raise
                self._cached = cached
        with self._cached.open("rb") as file:
            file.seek(start)
            return file.read(length), file.seek(0, os.SEEK_END)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            self._position = (self._size or self._read_range(0, 1)[1]) + offset
        else:
            self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        if self._size is not None and self._position >= self._size:
            return 0
        view = memoryview(buffer)
        data, self._size = self._read_range(self._position, len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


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


def choose_one(models: Sequence[str]) -> UsageError:
    if not models:
        return UsageError(
            "there is no ONNX, TFLite, TensorFlow, GGUF or .pt2 model here, and no config.json"
        )
    lines = ["name one of its models:", *models[:_MAX_MODELS_SHOWN]]
    if len(models) > _MAX_MODELS_SHOWN:
        lines.append(f"and {len(models) - _MAX_MODELS_SHOWN} more")
    return UsageError("\n  ".join(lines))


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
        if not re.search(r"\.[A-Za-z]\w*$", hub.file):  # `qwen2.5` and `3.5-mini` are folders
            hub = hub.entry()
        if hub.file.lower().endswith(GGUF):  # of which only the header is read, by `open`
            return cls(Path(hub.file), hub)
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
        return self._on_hub(self.hub, name).download() if self.hub else self.beside(name)

    def open(self, name: str) -> BinaryIO:
        """A file beside the model, for reading its header. It is not downloaded."""
        if self.hub:
            return io.BufferedReader(_HubStream(self._on_hub(self.hub, name)), _RANGE_BYTES)
        return self.beside(name).open("rb")

    def neighbours(self) -> list[str]:
        """The names of the files in the model's folder."""
        if not self.hub:
            return [path.name for path in self.path.parent.iterdir()]
        files, folder = self.hub.repository_files(), PurePosixPath(self.hub.file).parent
        return [path.name for path in map(PurePosixPath, files) if path.parent == folder]

    def _on_hub(self, hub: HubFile, name: str) -> HubFile:
        relative = self.beside(name).relative_to(self.path.parent).as_posix()
        return replace(hub, file=str(PurePosixPath(hub.file).parent / relative))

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
