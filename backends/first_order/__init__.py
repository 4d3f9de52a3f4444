"""The textbook first-order methods. Each runs only when it is asked for by name."""
