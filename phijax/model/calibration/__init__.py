"""Quantization after training: from a model and samples of its inputs to a model in int8."""
