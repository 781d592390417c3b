"""Quantization: simulated for training, and of weights for memory and speed.

[Quantization](../quantization.md) has the rounding rules and the gradients that these ops share.
"""
