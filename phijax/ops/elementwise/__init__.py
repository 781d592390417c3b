"""Operands are broadcast and promoted. Where the result is a fraction, integers give float32."""
