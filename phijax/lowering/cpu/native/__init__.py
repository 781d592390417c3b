"""Compiled CPU kernels. Importing this package registers them, and imports llvmlite."""
