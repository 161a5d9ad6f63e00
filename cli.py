"""What every script shares: one error type, notices, checked flag values and files that appear whole."""

import argparse
import dataclasses
import functools
import importlib
import io
import json
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn, TypeVar

Argv = Sequence[str] | None
Settings = TypeVar("Settings")
T = TypeVar("T")
_TORCHRUN = all(map(os.environ.get, ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")))  # others set some of these
RANK, WORLD = (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if _TORCHRUN else (0, 1)
QUIET = ContextVar("QUIET", default=False)  # the Python API gives no notices
SAID: set[str] = set()  # notices that one command gives only once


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


def flag(help: str, default: Any = None, group: str = "", **how: Any) -> Any:
    """A dataclass field that is also a flag. Flags of one `group` exclude each other, and `how` goes to argparse."""
    how |= {"action": "store_true"} if default is False else {}
    return dataclasses.field(default=default, metadata={"help": help, "group": group, **how})


def declare(flags: argparse.ArgumentParser, kind: type, without: Sequence[str] = ()) -> None:
    """Add a flag for each field of the dataclass `kind` that `flag` made."""
    groups: dict[str, Any] = {"": flags}
    for field in dataclasses.fields(kind):
        how = dict(field.metadata)
        if "group" in how and field.name not in without:
            group = how.pop("group")
            if group not in groups:
                groups[group] = flags.add_mutually_exclusive_group()
            groups[group].add_argument(f"--{field.name.replace('_', '-')}", default=field.default, **how)


def settings(kind: type[Settings], given: object) -> Settings:
    """The dataclass `kind`, with each field that `given` has. This is how flags go on from a `main`."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: getattr(given, name) for name in names if hasattr(given, name)})


def moved(module: str, home: str = "released") -> Callable[[str], Any]:
    """A module's __getattr__, for the names that an earlier release had there. They are now in `home`."""

    def find(name: str) -> Any:
        if not name.startswith("_"):
            found = importlib.import_module(__name__.removesuffix("cli") + home)
            if name in (found.NAMES[module] if home == "released" else vars(found)):
                return getattr(found, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def gather(value: T) -> list[T]:
    """Under torchrun, every process's value, in order of rank."""
    values = [value] * WORLD
    if WORLD > 1:
        import torch.distributed

        torch.distributed.all_gather_object(values, value)
    return values


def printable(text: str) -> str:
    """Users' text on one line, with control characters spelt out so that they cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def notice(message: str) -> None:
    if RANK == 0 and not QUIET.get():
        print(printable(message), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    for size, unit in (86400, "days"), (3600, "h"), (60, "min"):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def os_fault(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def command(main: Callable[[Argv], None]) -> Callable[..., None]:
    """Wrap a script's main so that outside faults end in one line and a non-zero exit. Bugs keep their traceback."""

    @functools.wraps(main)
    def guarded(argv: Argv = None) -> None:
        SAID.clear()
        if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a character
            sys.stdout.reconfigure(errors="backslashreplace")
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
            cause = os_fault(error)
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
        scratch.unlink(missing_ok=True)
        yield scratch
        with open(scratch, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(scratch, path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a pipe: it can be neither read back nor replaced."""
    return str(path.parent) in ("/dev", "/dev/fd") or path.is_fifo() or path.is_char_device()


def write_text(path: Path, text: str) -> None:
    with nullcontext(path) if is_stream(path) else atomic(path) as scratch, open(scratch, "ab") as file:
        file.write(text.encode(errors="backslashreplace"))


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
