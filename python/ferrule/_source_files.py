"""Ties a pickled model to the contents of its files, since it travels as their path."""

import functools
import hashlib
import os

from ._errors import FileError

_Version = tuple[int, ...]


def _version(path: str) -> _Version:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=4096)
def _digest(path: str, version: _Version) -> bytes:
    """By contents, so that a copy of the file on another machine passes."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.digest()


class SourceFiles:
    def __init__(self, paths: list[str]) -> None:
        self._versions = {path: _version(path) for path in paths}

    def digests(self) -> list[bytes]:
        for path, version in self._versions.items():
            if _version(path) != version:
                raise FileError(f"{path} has changed since the model was loaded from it")
        return [_digest(*file) for file in self._versions.items()]
