"""Random draws. A `key` decides the draw: see [random ops](../usage.md#random-ops)."""
