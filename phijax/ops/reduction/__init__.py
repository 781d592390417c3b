"""Reductions, scans, sorting and counting.

Where `axis` may be a list, None or `[]` stands for all axes. In a scan, None flattens the array.
"""
