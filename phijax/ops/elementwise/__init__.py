"""Operands are broadcast, and promoted by [these rules](../usage.md#arguments)."""
