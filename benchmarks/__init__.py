"""Races against peer solvers. Run `python -m benchmarks --help`."""
