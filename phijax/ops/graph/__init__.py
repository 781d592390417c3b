"""Ops of graph neural networks: message passing, pooling, and sampling of neighbors.

[Graphs](../graphs.md) shows how they fit together, also under `jax.jit`.
"""
