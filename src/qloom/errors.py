"""The exceptions and warnings of qloom. The command line prints these without a traceback.

A message is a sequence of parts: text, and references to Python parameters. Each interface renders
a reference in its own syntax, so no code parses a message and no library error names a flag.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class ParameterRef(NamedTuple):
    """A Python parameter that a message names, with a value if it suggests or quotes one."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


# A list is rendered with commas, without the parameters that the interface does not have.
type MessagePart = str | ParameterRef | list[ParameterRef]
# Returns None for a parameter that the interface does not have.
type ParameterFormatter = Callable[[ParameterRef], str | None]


class StructuredMessage(Exception):
    """The base of exceptions and warnings whose message can name parameters.

    To add context and keep the references, pass the parts on: `InputError("In x: ", *error.parts)`.

    Example:
        >>> error = InputError("'1,234' is ambiguous. Set ", ParameterRef("decimal", ","), ".")
        >>> print(error)
        '1,234' is ambiguous. Set decimal=','.
        >>> print(error.format_message(lambda ref: f"--{ref.name} {ref.value}"))
        '1,234' is ambiguous. Set --decimal ,.
    """

    def __init__(self, *parts: MessagePart) -> None:
        super().__init__(*parts)
        self.parts = parts

    def __str__(self) -> str:
        return self.format_message(str)

    def format_message(self, format_parameter: ParameterFormatter) -> str:
        """Return the message, with each parameter as `format_parameter` renders it."""

        def format_part(part: MessagePart) -> str:
            if isinstance(part, list):
                return ", ".join(filter(None, map(format_parameter, part)))
            return part if isinstance(part, str) else format_parameter(part) or str(part)

        return "".join(map(format_part, self.parts))


class QloomError(StructuredMessage):
    """The base of every exception that qloom raises on purpose."""


class InputError(QloomError, ValueError):
    """Data, a file, a circuit or a parameter value that qloom cannot use."""


class InvalidParameterError(InputError):
    """A parameter whose value violates its constraint.

    Attributes:
        parameter: The name of the Python parameter.
        expected: The valid values, as a phrase such as "an integer >= 1".
        actual: The value that was passed.
    """

    def __init__(self, parameter: str, expected: str, actual: object) -> None:
        super().__init__(ParameterRef(parameter), f" must be {expected}; got {actual!r}.")
        self.parameter, self.expected, self.actual = parameter, expected, actual

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.parameter, self.expected, self.actual)


class TooCostlyError(QloomError, MemoryError):
    """A circuit that no method can simulate within the memory limit."""


class QloomWarning(StructuredMessage, UserWarning):
    """A condition that does not stop the job, but that affects how to read its result."""
