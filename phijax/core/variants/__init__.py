"""How a faster variant comes to stand in for a definition. `phijax.lowering` has the variants."""
