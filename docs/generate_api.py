"""Write docs/api.md from the docstrings of the public names: python docs/generate_api.py"""

import annotationlib
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType

import qloom

OUTPUT_PATH = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

The public API is the names on this page: those in the `__all__` of `qloom` and of its packages.
Import them from there. Every deeper module is private, and can change in any release. `make api`
generates this page from the docstrings.
"""
SECTION = re.compile(
    r"^(Args|Attributes|Returns|Yields|Raises|Examples?):\n((?:    .*\n?|\n)+)", re.M
)


def format_section(match):
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if title.startswith("Example"):
        return f"```pycon\n{body}\n```\n\n"
    if title in ("Returns", "Yields"):
        return f"**{title}** {body}\n\n"
    entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", body))
    items = (re.sub(r"^([^:]+):", r"`\1`:", entry, count=1) for entry in entries)
    return f"**{title}**\n\n" + "".join(f"- {item}\n" for item in items) + "\n"


def format_docstring(item):
    return SECTION.sub(format_section, inspect.cleandoc(item.__doc__ or "")).strip()


def format_signature(name, function):
    """Omit annotations: the docstring gives the types and shapes."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return re.sub(r" at 0x\w+", "", f"{name}{inspect.Signature(parameters)}")


def iter_members(cls, public_classes):
    """Yield the documented members that `cls` does not inherit from another public class."""
    seen = set()
    for base in cls.__mro__:
        if (base is not cls and base in public_classes) or not base.__module__.startswith("qloom"):
            continue
        if any(base in other.__mro__ for other in cls.__mro__[1:] if other in public_classes):
            continue
        for name, member in vars(base).items():
            # Exact types, which leaves out the descriptors that scikit-learn adds.
            is_code = type(member) in (FunctionType, classmethod, staticmethod, property)
            if is_code and member.__doc__ and not name.startswith("_") and name not in seen:
                seen.add(name)
                yield name, getattr(cls, name)


def iter_blocks(name, item, public_classes):
    yield f"### `{name}`"
    if not callable(item):
        yield f"A constant of type `{type(item).__name__}`."
        return
    if not (inspect.isclass(item) and issubclass(item, Exception)):
        yield f"`{format_signature(item.__name__, item)}`"
    if inspect.isclass(item) and (bases := [b for b in item.__bases__ if b in public_classes]):
        yield "Extends " + ", ".join(f"`{base.__name__}`" for base in bases) + "."
    yield format_docstring(item)
    if inspect.isclass(item):
        for member_name, member in iter_members(item, public_classes):
            title = f"{item.__name__}.{member_name}"
            yield f"#### `{format_signature(title, member) if callable(member) else title}`"
            yield format_docstring(member)


def collect_public_items():
    """Return each package's public items by their shortest import path."""
    members = [getattr(qloom, name) for name in qloom.__all__]
    packages = [import_module(m.__name__) for m in members if isinstance(m, ModuleType)]
    seen, items = set(), {}
    for package in [qloom, *packages]:
        for name in package.__all__:
            item = getattr(package, name)
            if not (isinstance(item, ModuleType) or name.startswith("_") or id(item) in seen):
                seen.add(id(item))
                items.setdefault(package, {})[f"{package.__name__}.{name}"] = item
    return items


def render_reference():
    packages = collect_public_items()
    classes = {i for items in packages.values() for i in items.values() if inspect.isclass(i)}
    blocks = [INTRODUCTION.strip()]
    for package, items in packages.items():
        blocks += [f"## `{package.__name__}`", format_docstring(package)]
        for name, item in items.items():
            blocks += iter_blocks(name, item, classes)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), "utf-8")
