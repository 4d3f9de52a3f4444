"""The language: text to typed expressions, the atoms, and the printers."""
