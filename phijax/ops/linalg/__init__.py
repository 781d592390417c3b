"""Products, norms, factorisations and solvers.

Unless an op takes axes, a matrix is in the last two, and those before them are a batch.
"""
