"""What every script shares: one error type, notices, checked flag values and files that appear whole."""

import argparse
import functools
import json
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

Argv = Sequence[str] | None
RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))  # set by torchrun


class UserError(Exception):
    """A fault outside the program. `command` prints it as one line."""


class Flags(argparse.ArgumentParser):
    """A script's flags, with its docstring as the help and a one-line complaint about a bad value."""

    def __init__(self, doc: str | None) -> None:
        super().__init__(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see --help)")


def number(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    """An argparse type: a finite int or float in [low, high]."""

    def convert(text: str) -> Any:
        value = kind(text)
        if not low <= value <= high or value == math.inf:
            bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise argparse.ArgumentTypeError(f"must be {bounds}, not {text}")
        return value

    convert.__name__ = kind.__name__  # argparse names the type in its own message
    return convert


def printable(text: str) -> str:
    """Users' text on one line, with control characters spelt out so that they cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def notice(message: str) -> None:
    if RANK == 0:
        print(printable(message), file=sys.stderr, flush=True)


def command(main: Callable[[Argv], None]) -> Callable[..., None]:
    """Wrap a script's main so that outside faults end in one line and a non-zero exit. Bugs keep their traceback."""

    @functools.wraps(main)
    def guarded(argv: Argv = None) -> None:
        try:
            return main(argv)
        except KeyboardInterrupt:
            notice("interrupted")
            sys.exit(130)
        except BrokenPipeError:  # as in `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        except UserError as error:
            cause = str(error)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not any(s in str(error) for s in ("out of memory", "allocate mem")):
                raise
            cause = "out of memory: lower --max-tokens, or use a smaller model"
        print(f"error: {printable(cause)}", file=sys.stderr)
        sys.exit(1)

    return guarded


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is whole and on disk."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        with open(scratch, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(scratch, path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} does not hold a JSON object")
    return value
