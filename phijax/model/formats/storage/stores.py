"""Where a model's files lie: on the disk, in an archive or in memory. All go by paths."""

import contextlib
import io
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from phijax.model.formats.storage.archives import Archive
from phijax.model.formats.storage.signatures import ARCHIVE_KINDS, HEAD, kind_of, refuse_other_kinds
from phijax.model.ir.errors import reading

ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")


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
        """Files are best read in this order."""
        return 0


Store = Disk | Archive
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


@contextlib.contextmanager
def store_of(path: Path) -> Iterator[Store]:
    """The archive that `path` names or leads into, or else the disk."""
    archive = next(filter(DISK.is_file, (path, *path.parents)), None)
    kind = kind_of(head_of(DISK, archive)) if archive else None
    # The contents decide, for PyTorch's checkpoints are often named `.pth.tar`.
    is_damaged = archive and kind in (None, "html") and archive.name.lower().endswith(ARCHIVES)
    if not archive or not (kind in ARCHIVE_KINDS or is_damaged):
        yield DISK
        return
    with archive.open("rb") as file:
        is_zip = kind == "zip" or (is_damaged and archive.suffix.lower() == ".zip")
        with reading(archive, "a zip archive" if is_zip else "a tar archive"):
            store = Archive(archive, file, "zip" if is_zip else kind)
        yield store


def head_of(store: Store, path: Path) -> bytes:
    with store.open(path) as file:
        return file.read(HEAD)


@contextlib.contextmanager
def opened(
    store: Store, path: Path, what: str, kinds: Collection[str] = ()
) -> Iterator[io.BufferedReader]:
    """A file that should be `what`. A reader's `Refusal` gets its name.

    Args:
        kinds: The signatures that it may have.
    """
    with store.open(path) as file, reading(path, what, file):
        refuse_other_kinds(file.peek(HEAD)[:HEAD], kinds)
        yield file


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
