"""The command line. A command reads its flags, makes a library call, and prints the result.

Commands import the library lazily, so that `--help` is fast.
"""

from qloom.cli.app import main

__all__ = ["main"]
