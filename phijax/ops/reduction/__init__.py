"""Reductions, scans, sorting and counting. An `axis` of None or `[]` stands for all axes."""
