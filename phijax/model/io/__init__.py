"""Readers of graphs and weights. They trust nothing in a file."""
