"""`python -m ringleader` is the `ringleader` command."""

from ringleader.cli import main

main()
