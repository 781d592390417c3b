"""Attention, in memory that is linear in the sequence. See [Attention](../attention.md)."""
