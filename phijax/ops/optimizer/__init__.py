"""Steps of optimizers, which return the new state and change no argument.

[Training with the optimizer ops](../optimizers.md) has the rules that they share.
"""
