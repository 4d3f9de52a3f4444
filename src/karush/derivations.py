"""The derivation methods of a Model. Each loads its part of the compiler on first use."""


class Derivations:
    pass
