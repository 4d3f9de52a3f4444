"""Numerical methods on a Program. Nothing here sees model text or SymPy."""
