"""Errors, warnings and log records of the library, with each parameter shown as its flag."""

import logging
import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import typer

from qloom.cli.output import print_message
from qloom.errors import ParameterRef, QloomError, QloomWarning, StructuredMessage

EXIT_BAD_INPUT = 2


class MessageHandler(logging.Handler):
    """Prints messages to standard error in the syntax of one command.

    Attributes:
        flags: The command's flag for each Python parameter name.
    """

    def __init__(self, flags: Mapping[str, str]) -> None:
        super().__init__()
        self.flags = flags

    def format_parameter(self, parameter: ParameterRef) -> str | None:
        flag, value = self.flags.get(parameter.name), parameter.value
        if flag is None or value is None or value is True:
            return flag
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        return f"{flag} {shlex.quote(text)}"

    def render(self, value: object) -> object:
        """Return the text of a structured message, and any other value unchanged."""
        if isinstance(value, StructuredMessage):
            return value.format_message(self.format_parameter)
        return value

    def emit(self, record: logging.LogRecord) -> None:
        text, args = str(self.render(record.msg)), record.args
        args = tuple(map(self.render, args)) if isinstance(args, tuple) else args
        style = {logging.WARNING: "yellow", logging.ERROR: "red"}.get(record.levelno, "dim")
        print_message(text % args if args else text, style)


@contextmanager
def print_messages(flags: Mapping[str, str]) -> Iterator[None]:
    """Print log records and warnings, and exit with status 2 on an expected error."""
    logger, handler = logging.getLogger("qloom"), MessageHandler(flags)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", QloomWarning)
            warnings.showwarning = lambda message, *_, **__: logger.warning(message)
            yield
    except BrokenPipeError:
        raise  # The reader closed the pipe, as `head` does, and Typer exits quietly.
    except (QloomError, OSError, MemoryError) as error:
        print_message(f"Error: {handler.render(_describe_error(error))}", "red")
        raise typer.Exit(EXIT_BAD_INPUT) from error
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _describe_error(error: Exception) -> object:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError) and not isinstance(error, QloomError):
        return f"Out of memory. Use less data, with --per-class or --image-size. {error}"
    return error
