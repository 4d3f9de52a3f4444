"""Methods for models that are not convex. They take arrays and callables, as such a model has no Program."""
