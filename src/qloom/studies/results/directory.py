"""Selection and locking of a study's output directory."""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from qloom._utils.outputs import Inputs, OutputDirectory
from qloom.errors import InputError

# The output files. Release 0.1.0 wrote no manifest, so its files are recognized by these patterns.
_SIGNATURES = {
    "results.json": rb'\{\n  "format": 1,\n  "title": .*\n\}\n',
    "results.csv": rb"(name,recipe,[^\n]*(python_version|error)|qubits,depth,[^\n]*,seed)\n.*",
    "table.tex": rb"% Needs \\usepackage\{booktabs\}\..*\\end\{table\}\n",
    "report.html": rb'.*<p class="brand">qloom study</p>.*</html>\s*',
}
_PLOT_SIGNATURE = rb"%PDF.*/Creator \(Matplotlib.*"
_PLOT_NAMES = ("controls", "ranking", "trainability", "accuracy", "learned", "confusion", "order")
# One invocation writes all of its outputs within this time. A later change is the user's.
_MAX_WRITE_SECONDS = 60


def list_default_directories(base: Path) -> list[Path]:
    """Return the existing directories among `base`, `base`-2, `base`-3 and so on."""
    pattern = re.compile(rf"{re.escape(base.name)}(-\d+)?")
    return [path for path in sorted(base.parent.glob("*/")) if pattern.fullmatch(path.name)]


@contextmanager
def open_directory(
    path: Path,
    inputs: Inputs = (),
    is_other_study: Callable[[Path], bool] | None = None,
    should_lock: bool = True,
) -> Iterator[OutputDirectory]:
    """Reserve a directory, after checking that the study would replace only qloom's own files.

    Args:
        inputs: The files that the study reads.
        is_other_study: Given if `path` is only a default. The first of `path`, `path`-2 and so on
            is then used that is free and does not hold another study.
    """
    for number in itertools.count(1):
        candidate = path.with_name(f"{path.name}-{number}") if number > 1 else path
        if is_other_study and is_other_study(candidate):
            continue
        with ExitStack() as stack:
            try:
                directory = OutputDirectory(candidate, inputs, _list_legacy_outputs(candidate))
                directory.check(_SIGNATURES)
                if should_lock:
                    stack.enter_context(directory.lock())
            except InputError:
                if is_other_study:
                    continue
                raise
            yield directory
            return


def _list_legacy_outputs(directory: Path) -> list[str]:
    summary = directory / "results.json"
    if not (summary.is_file() and (directory / "trials").is_dir()):
        return []

    def is_unchanged(path: Path, signature: bytes) -> bool:
        return (
            path.is_file()
            and abs(path.stat().st_mtime - summary.stat().st_mtime) < _MAX_WRITE_SECONDS
            and re.fullmatch(signature, path.read_bytes(), re.DOTALL) is not None
        )

    signatures = _SIGNATURES | {f"plots/{name}.pdf": _PLOT_SIGNATURE for name in _PLOT_NAMES}
    names = [name for name in signatures if is_unchanged(directory / name, signatures[name])]
    return names if summary.name in names else []
