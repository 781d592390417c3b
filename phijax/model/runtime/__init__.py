"""Runs a graph with the library's ops."""
