"""`python -m gipl`, for an environment that is not on the PATH."""

from gipl.cli import main

main()
