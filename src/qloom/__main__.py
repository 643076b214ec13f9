"""The `qloom` command, and `python -m qloom`."""

import atexit
import gc

from qloom.cli import main

_YOUNG_COLLECTIONS_BETWEEN_FULL = 1_000


def run() -> None:
    """Run the command line, with the garbage collector tuned for a short-lived process."""
    # A full collection traverses all of scikit-learn's and numba's objects, and frees few.
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS_BETWEEN_FULL)
    atexit.register(gc.freeze)
    main()


if __name__ == "__main__":
    run()
