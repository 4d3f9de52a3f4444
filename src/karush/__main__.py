"""`python -m karush` runs the command."""

from karush.cli import main

main()
