"""What compiling a training step has freed goes back to the system."""

import os
import platform

import jax
import pytest

from phijax.model import heap

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is for glibc")


def resident_mib():
    with open("/proc/self/statm", encoding="ascii") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def test_a_long_compilation_ends_with_freed_memory_released(monkeypatch):
    heap.release_freed_memory()
    blocks = [b"x" * (2**16 + i) for i in range(1024)]
    kept = blocks[::32]  # They pin the heap, so that it cannot shrink at its end.
    del blocks
    before = resident_mib()
    monkeypatch.setattr(heap, "_LONG", 0)
    jax.jit(lambda x: x).lower(1.0).compile()
    assert resident_mib() < before - 30
    del kept
