"""Layers with a mixture of experts, of which each token passes through only a few."""
