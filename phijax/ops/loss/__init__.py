"""Losses, metrics and decoders."""
