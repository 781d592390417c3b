"""What every op is built from: the `op` decorator, argument checks and derivative wiring."""
