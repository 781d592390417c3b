"""Activation functions. A NaN comes out as a NaN, and their coefficients may be traced."""
