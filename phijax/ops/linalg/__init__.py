"""Products, norms, factorisations and solvers. Axes before a matrix's two are a batch."""
