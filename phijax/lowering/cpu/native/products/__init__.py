"""Matrix products and convolutions, with their epilogues, on one microkernel."""
