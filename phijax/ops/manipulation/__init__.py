"""Shapes, joining, slicing and indexing. A negative index counts from the end."""
