"""From a typed model to its derivations, its Program and its certificate."""
