"""Benchmarks. Each is a module to run from the repository's root: see docs/performance.md."""
