"""Checksums of the code and weights behind a result, so that a stale result is recomputed."""

import inspect
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, ModuleType

import joblib

from qloom._utils.checksum import compute_checksum

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
# These only present results.
_IGNORED_PACKAGES = {"cli", "report", "runs"}
_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}


@cache
def compute_source_checksum() -> str:
    """Return a checksum of qloom's source, which can change without a change of version."""
    names = sorted(
        path.relative_to(_PACKAGE_DIRECTORY) for path in _PACKAGE_DIRECTORY.rglob("*.py")
    )
    paths = (_PACKAGE_DIRECTORY / name for name in names if name.parts[0] not in _IGNORED_PACKAGES)
    return compute_checksum(path.read_text("utf-8") for path in paths)[:16]


def compute_object_checksum(value: object) -> str:
    """Return a checksum of a value and of the user code that it can reach.

    User code counts by its loaded bytecode, with the globals and closure variables that it names.
    So this also works in a notebook, and ignores comments and unrelated edits. Installed code
    counts by its name and version.
    """
    return compute_checksum(f"{token}\0" for token in _tokenize(value, {}))[:16]


def _tokenize(value: object, visited: dict[int, object]) -> Iterator[str]:
    if isinstance(value, str | bytes | int | float | complex | None):
        yield repr(value)
        return
    if id(value) in visited:
        return
    # The reference keeps a temporary alive, so that its id is not reused.
    visited[id(value)] = value
    for child in _get_children(value):
        yield from _tokenize(child, visited)


def _get_children(value: object) -> list[object]:
    match value:
        case list() | tuple():
            return [len(value), *value]
        case dict():
            return list(value.items())
        case set() | frozenset():
            return [*sorted(map(compute_object_checksum, value))]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case ModuleType():
            return [value.__name__, _get_version(value.__name__)]
        case LazyImportType():
            return [value.resolve()]
        case property():
            return [value.fget]
        case partial():
            return [value.func, value.args, value.keywords]
        case staticmethod() | classmethod():
            return [value.__func__]
        case type() | FunctionType() if not _is_user_module(value.__module__ or ""):
            wrapped = getattr(value, "__wrapped__", None)
            return [value.__module__, value.__qualname__, _get_version(value.__module__), wrapped]
        case type():
            members = {
                name: member
                for name, member in vars(value).items()
                if (callable(member) or not name.startswith("__")) and "__annotate" not in name
            }
            return [value.__qualname__, value.__bases__, members]
        case FunctionType():
            return _get_function_children(value)
    if hasattr(value, "get_params"):
        return [type(value), value.get_params(deep=False)]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if _is_user_module(type(value).__module__):
        return [type(value), getattr(value, "__dict__", None)]
    try:
        return [joblib.hash(value)]
    except Exception:
        # An object that cannot be pickled, such as a lock or a file, holds no code.
        return [type(value)]


def _get_function_children(function: FunctionType) -> list[object]:
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    names = sorted({name for code in codes for name in code.co_names})
    values = [*inspect.getclosurevars(function).nonlocals.values()]
    values += [function.__globals__[name] for name in names if name in function.__globals__]
    # Both `module.f` and a local `from module import f` put the two names in `co_names`.
    modules = [*values, *map(sys.modules.get, names)]
    for module in modules:
        if isinstance(module, ModuleType) and _is_user_module(module.__name__):
            members = [vars(module)[name] for name in names if name in vars(module)]
            values += members
            modules += [m for m in members if isinstance(m, ModuleType) and m not in modules]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, values]


def _get_version(module_name: str) -> str:
    return str(getattr(sys.modules.get(module_name.partition(".")[0]), "__version__", ""))


def _is_user_module(name: str) -> bool:
    if name.partition(".")[0] in {"qloom", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return _INSTALL_DIRECTORIES.isdisjoint(Path(file).parts)
