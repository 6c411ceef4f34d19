"""Stands for a compiled module of the user's, none of whose functions is ever on the stack."""


def layer(values: int, weights: int) -> int:
    values = values * weights
    return values * weights + 1
