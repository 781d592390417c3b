"""The fused ops that Paddle's Python exports. Each is a few other ops, which XLA fuses anyway."""
