"""Factorisations shared by the back ends."""
