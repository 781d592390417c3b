"""The error for a file that cannot be used."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from phijax.core.errors import ArgumentOverflowError


class ModelError(ValueError):
    """A file is damaged, does not fit its partner, or needs what phijax does not have."""


class Refusal(Exception):
    """Raised by a reader, with words that follow the name of the file."""


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Names the file in what a reader raises. A reader indexes freely, and so meets any damage."""
    with path.open("rb") as file:
        head = file.read(64)
    try:
        if head.startswith(b"version https://git-lfs"):
            raise Refusal("is a Git LFS pointer and not the file itself: run `git lfs pull`")
        if not head:
            raise Refusal("is empty")
        yield
    except Refusal as refusal:
        raise ModelError(f"{path} {refusal}") from None
    except ArgumentOverflowError as error:
        raise ModelError(f"{path} needs 64 bits: {error}") from None
    except RecursionError:
        raise ModelError(f"{path} is nested too deeply") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ModelError(f"{path} is damaged, or is not {kind}: {cause:.200}") from error
