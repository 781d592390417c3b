"""The release, which `pyproject.toml` repeats."""

VERSION = "0.5.0"
