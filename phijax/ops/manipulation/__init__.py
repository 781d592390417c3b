"""Shapes, joining, slicing and indexing.

A negative index counts from the end, but `index_sample` and `multiplex` refuse one.
"""
