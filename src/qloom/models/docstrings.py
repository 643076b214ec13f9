"""Docstring inheritance, so that a shared option is documented once and listed everywhere."""

import re

# An entry is a name at one level of indentation, with its continuation lines.
_ENTRY = re.compile(r"^    (\w+):.*\n(?:        .*\n)*", re.MULTILINE)


def inherit_docstring_entries(cls: type) -> None:
    """Append the Args and Attributes entries of the base classes to the docstring of `cls`."""
    if not cls.__doc__:
        return
    bases = [base for base in cls.__bases__ if base.__module__.startswith("qloom.")]
    body, marker, example = f"{cls.__doc__.rstrip()}\n".partition("\nExample:\n")
    for title in ("Args", "Attributes"):
        pattern = re.compile(rf"\n{title}:\n((?:    .*\n)+)")
        entries: dict[str, str] = {}
        for docstring in [body, *(base.__doc__ or "" for base in bases)]:
            for entry in _ENTRY.finditer("".join(pattern.findall(docstring))):
                entries.setdefault(entry[1], entry[0])
        body = f"{pattern.sub('', body)}\n{title}:\n{''.join(entries.values())}"
    cls.__doc__ = body + marker + example
