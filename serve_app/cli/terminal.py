"""Terminal output and error reporting for the commands."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import typer

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class CommandError(Exception):
    """Exits with code 1, printing this message instead of a traceback."""


@contextmanager
def handle_command_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (CommandError, OSError) as error:
        print_stderr(f"error: {error}")
        raise typer.Exit(1) from None


def strip_control_characters(text: str) -> str:
    """Prevents text from a document or a model from injecting terminal escape sequences."""
    return _CONTROL_CHARACTERS.sub("", text)


def print_stdout(text: str, newline: bool = True) -> None:
    typer.echo(strip_control_characters(text), nl=newline)


def print_stderr(text: str) -> None:
    """Progress and reports go to stderr, so that results can be piped."""
    typer.echo(strip_control_characters(text), err=True)
