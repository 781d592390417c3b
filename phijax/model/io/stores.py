"""Where a model's files lie: on the disk, in a tar archive or in memory. All go by paths."""

import contextlib
import gzip
import io
import os
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, BinaryIO, Protocol, cast

from phijax.model.errors import Malformed, Refusal, decoding, reading

ARCHIVES = (".tar", ".tar.gz", ".tgz")
MOST_MEMBERS = 100_000
# Trained weights hardly compress. An archive may unpack to the larger of these.
MOST_UNPACKED, HIGHEST_RATIO = 256 << 20, 100
_LONGEST_HEADER = 64 << 10


class Store(Protocol):
    def is_file(self, path: Path) -> bool: ...

    def is_dir(self, path: Path) -> bool: ...

    def names_in(self, folder: Path) -> list[str]: ...

    def open(self, path: Path) -> io.BufferedReader: ...

    def size(self, path: Path) -> int: ...

    def position(self, path: Path) -> int:
        """Files are best read in this order."""


class Disk:
    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path)

    def is_dir(self, path: Path) -> bool:
        return os.path.isdir(path)

    def names_in(self, folder: Path) -> list[str]:
        return os.listdir(folder)

    def open(self, path: Path) -> io.BufferedReader:
        return path.open("rb")

    def size(self, path: Path) -> int:
        return path.stat().st_size

    def position(self, path: Path) -> int:
        return 0


DISK = Disk()


class Memory(Disk):
    """The disk, with bytes that stand for the files of these paths."""

    def __init__(self, files: Mapping[Path, bytes]) -> None:
        self._files = files

    def is_file(self, path: Path) -> bool:
        return path in self._files or super().is_file(path)

    def open(self, path: Path) -> io.BufferedReader:
        if path not in self._files:
            return super().open(path)
        return io.BufferedReader(io.BytesIO(self._files[path]))

    def size(self, path: Path) -> int:
        return len(self._files[path]) if path in self._files else super().size(path)


class Archive:
    """The plain files of a tar archive, as if it were a folder. No link in it is followed."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        is_compressed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        most = max(MOST_UNPACKED, HIGHEST_RATIO * DISK.size(path))
        stream = _Bounded(gzip.GzipFile(fileobj=file) if is_compressed else file, most)
        self._members: dict[Path, tarfile.TarInfo] = {}
        self._folders: dict[Path, set[str]] = {path: set()}
        with decoding(EOFError, IndexError, OSError, ValueError, tarfile.TarError, zlib.error):
            self._tar = tarfile.TarFile(fileobj=cast(BinaryIO, stream))
            for count, member in enumerate(self._tar):
                if count == MOST_MEMBERS:
                    raise Refusal(f"has more than {MOST_MEMBERS:,} files")
                if member.size < 0 or len(member.pax_headers) > 64:
                    raise Malformed(f"it has a bad header for {member.name!r}")
                if member.isfile() and not member.issparse():
                    self._add(path, member)
            while is_compressed and stream.read(_LONGEST_HEADER):  # The checksum comes last.
                pass
        stream.is_indexed = True

    def _add(self, root: Path, member: tarfile.TarInfo) -> None:
        if (path := inside(root, member.name)) is None:
            return
        self._members[path] = member
        while path != root:
            self._folders.setdefault(path.parent, set()).add(path.name)
            path = path.parent

    def is_file(self, path: Path) -> bool:
        return path in self._members

    def is_dir(self, path: Path) -> bool:
        return path in self._folders

    def names_in(self, folder: Path) -> list[str]:
        return list(self._folders[folder])

    def open(self, path: Path) -> io.BufferedReader:
        return cast(io.BufferedReader, self._tar.extractfile(self._members[path]))

    def size(self, path: Path) -> int:
        return self._members[path].size

    def position(self, path: Path) -> int:
        """Each step back in a compressed archive unpacks it again from its start."""
        return self._members[path].offset


class _Bounded:
    """The stream for `tarfile`, which would read or skip as much as a header claims."""

    def __init__(self, stream: Any, most: int) -> None:
        self._stream, self._most, self.is_indexed = stream, most, False
        self.tell = stream.tell

    def read(self, count: int) -> Any:
        if not self.is_indexed:
            if not 0 <= count <= _LONGEST_HEADER:
                raise Malformed(f"it has a header of {count:,} bytes")
            self._check(self.tell() + count)
        return self._stream.read(count)

    def seek(self, position: int) -> Any:
        self._check(position)
        return self._stream.seek(position)

    def seekable(self) -> bool:
        return True

    def _check(self, position: int) -> None:
        if position > self._most:
            raise Refusal(f"claims to unpack to more than {self._most:,} bytes")


@contextlib.contextmanager
def store_of(path: Path) -> Iterator[Store]:
    """The archive that `path` names or leads into, or else the disk."""
    archives = (x for x in (path, *path.parents) if x.name.lower().endswith(ARCHIVES))
    if (archive := next(filter(DISK.is_file, archives), None)) is None:
        yield DISK
        return
    with archive.open("rb") as file:
        with reading(archive, "a tar archive"):
            store = Archive(archive, file)
        yield store


@contextlib.contextmanager
def opened(store: Store, path: Path, kind: str) -> Iterator[io.BufferedReader]:
    """A file that should be of this `kind`. A reader's `Refusal` gets its name."""
    with store.open(path) as file, reading(path, kind, file):
        yield file


def inside(folder: Path, name: str) -> Path | None:
    """The path for a name from a graph or an archive, unless it leads out on some system."""
    parts, on_windows = PurePosixPath(name).parts, PureWindowsPath(name)
    if not 0 < len(parts) <= 32 or on_windows.anchor or ".." in on_windows.parts or "\0" in name:
        return None
    path = folder.joinpath(*parts)
    return path if path.is_relative_to(folder) else None


def locate(**files: str | os.PathLike[str] | bytes) -> tuple[Store, list[Path]]:
    """A store and a path for each file. Bytes get their keyword as a name, such as `<graph>`."""
    paths, contents = [], {}
    for name, file in files.items():
        if isinstance(file, bytes | bytearray | memoryview):
            contents[path := Path(f"<{name}>")] = bytes(file)
        else:
            path = Path(file)
        paths.append(path)
    return Memory(contents), paths
