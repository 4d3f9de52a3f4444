"""Bytes from and to the disk: compression on the way in, atomic writes on the way out."""

import bz2
import gzip
import lzma
import mmap
import os
import secrets
import shutil
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from karush.errors import DataError, KarushError

Content = bytes | mmap.mmap

DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises on a missing or damaged file into a DataError."""
    try:
        yield
    except (KarushError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or "the file is damaged"
        raise DataError(f"Cannot read {path}: {cause.rstrip('.')}.") from error


def read_content(path: Path) -> tuple[Content, str]:
    """A file's bytes, decompressed, and the suffix that tells their format."""
    content, name = _unpack(path)
    if not content:
        raise DataError(f"{path} is empty.")
    return content, Path(name).suffix.lower()


def _unpack(path: Path) -> tuple[Content, str]:
    suffix = path.suffix.lower()
    if suffix in DECOMPRESSORS:
        with DECOMPRESSORS[suffix](path) as stream:
            return stream.read(), path.stem
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(names) != 1:
                raise DataError(f"{path} holds {len(names)} files.", hint="Unpack it, and name the file to read.")
            return archive.read(names[0]), names[0]
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe, which cannot be mapped
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else file.read(), path.name


def check_writable(path: str | os.PathLike[str], suffixes: Collection[str] = ()) -> None:
    """Refuse a path that could not be written, so that no work is done for nothing."""
    target = Path(path)
    if suffixes and target.suffix.lower() not in suffixes:
        raise KarushError(f"Cannot write {path}: its name must end in one of {', '.join(suffixes)}.")
    with _draft(target):
        pass


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write a file so that it holds either its old content or all of the new, whatever happens."""
    target = Path(path)
    with _draft(target) as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
        file.close()
        if target.exists():
            shutil.copymode(target, file.name)
        os.replace(file.name, os.path.realpath(target))


@contextmanager
def _draft(target: Path) -> Iterator[IO[bytes]]:
    """A new file beside the target, which is removed unless it has been renamed."""
    draft = Path(os.path.realpath(target)).parent / f".karush-{secrets.token_hex(6)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise KarushError(f"Cannot write {target}: it is a folder or a device, not a file.")
        if not draft.parent.is_dir():
            raise KarushError(f"Cannot write {target}: there is no folder {target.parent}.")
        if target.exists() and not os.access(target, os.W_OK):
            raise KarushError(f"Cannot write {target}: it is read-only.")
        try:
            with open(draft, "xb") as file:
                yield file
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise KarushError(f"Cannot write {target}: {error.strerror}.") from error
