"""Times a peer that has no build for qloom's Python, in that peer's own environment.

Usage: python -m benchmarks.peers.older_python FILE
The file holds the job, and then the result. Neither this module nor the peers import qloom.
"""

import pickle
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.timing import check_and_measure

if __name__ == "__main__":
    file = Path(sys.argv[1])
    peer, circuit, data, expected = pickle.loads(file.read_bytes())
    name, *form = peer.split()
    step = import_module(f"benchmarks.peers.{name}").prepare(circuit, *form)
    file.write_bytes(pickle.dumps(check_and_measure(peer, step, data, expected)))
