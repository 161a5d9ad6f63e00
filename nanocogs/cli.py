"""What every command shares: one error type, notices, checked flag values, and torchrun's processes."""

import argparse
import dataclasses
import functools
import io
import math
import os
import platform
import re
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from nanocogs import identity

Argv = Sequence[str] | None
Given = dict[str, Any]  # flags, by their names in Python: {"max_steps": 20}
T = TypeVar("T")
_TORCHRUN = all(map(os.environ.get, ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")))  # others set some of these
RANK = int(os.environ["RANK"]) if _TORCHRUN else 0  # this process's number. Only process 0 prints and writes
WORLD = int(os.environ["WORLD_SIZE"]) if _TORCHRUN else 1  # how many there are
WIDTH = 100  # of what is printed
QUIET = ContextVar("QUIET", default=False)  # the Python API gives no notices
_SAID: set[str] = set()
_TYPED: list[str] = []  # the command that is running, word by word


class UserError(Exception):
    """A fault outside the program. `command` prints it as one line."""


class Flags(argparse.ArgumentParser):
    """A script's flags, with its docstring as the help and a one-line complaint about a bad value."""

    def __init__(self, doc: str | None) -> None:
        super().__init__(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see --help)")

    def given(self, argv: Argv) -> Given:
        """Only the flags that the user typed. Their defaults stand in the dataclass that `pick` makes of them."""
        parsed = vars(self.parse_args(argv))
        return {name: value for name, value in parsed.items() if value != self.get_default(name)}


def pick(kind: type[T], values: Mapping[str, Any], /, **more: Any) -> T:
    """A dataclass, from those of the values that it has fields for."""
    names = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in values.items() if name in names} | more)


def refuse(given: Given, names: str, why: str) -> None:
    """Stop if any of these flags was given. `why` ends the message, as in "--top-p needs --sample"."""
    for name in names.split():
        if name.removeprefix("--").replace("-", "_") in given:
            raise UserError(f"{name} {why}")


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


def short_name(text: str) -> str:
    """An argparse type, for a name that goes into a file's."""
    if not re.fullmatch(r"\w[\w.+-]{0,39}", text):
        raise argparse.ArgumentTypeError(f"must be up to 40 letters, digits or _.+- and no spaces, not {text!r}")
    return text


def shell(*words: object) -> str:
    """As they must be typed."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, words)))


def again(*flags: object) -> str:
    """For advice: the command that is running, less any --resume or --overwrite, and with these flags for its own."""
    words = [word for word in _TYPED if word not in ("--resume", "--overwrite")]
    for flag in flags:
        if flag in words and str(flag).startswith("--"):
            place = words.index(str(flag))
            has_value = place + 1 < len(words) and not words[place + 1].startswith("--")
            del words[place : place + 1 + has_value]
    return shell(*words, *flags)


def invocation(script: str, *flags: object) -> str:
    """For advice: another of our scripts, as it is run in a clone, or once it is installed."""
    if identity.IS_INSTALLED:
        return shell("nanocogs", script.removesuffix(".py").replace("_", "-"), *flags)
    return shell("python", script, *flags)


def gather(value: T) -> list[T]:
    """Every process's value, in order of rank."""
    values = [value] * WORLD
    if WORLD > 1:
        import torch.distributed

        torch.distributed.all_gather_object(values, value)
    return values


def broadcast(value: T) -> T:
    """Process 0's value, in every process."""
    return gather(value)[0]


def printable(text: str) -> str:
    """Users' text on one line, with control characters spelt out so that they cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def wrapped(text: str, width: int, indent: str = "  ") -> str:
    """Users' text too. A path is never broken."""
    return textwrap.fill(
        printable(text), width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def notice(message: str, *commands: str, once: bool = False) -> None:
    """On stderr. Each command that it advises has a line of its own, to be copied."""
    if RANK == 0 and not QUIET.get() and not (once and message in _SAID):
        _SAID.add(message)
        advice = [f"  {printable(command)}" for command in commands]
        print(wrapped(message, WIDTH), *advice, sep="\n", file=sys.stderr, flush=True)


def say(text: str) -> None:
    """A command's result."""
    if RANK == 0:
        print(text, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    for size, unit in (86400, "days"), (3600, "h"), (60, "min"):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


@functools.cache
def cpu_info() -> str:
    return Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", cpu_info())
    return f"{name[1] if name else platform.machine()}, {os.cpu_count()} cores"


def os_fault(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch raises a RuntimeError, with other words on each kind of device."""
    return isinstance(error, MemoryError) or "out of memory" in str(error) or "allocate memory" in str(error)


def command(main: Callable[[Argv], None]) -> Callable[..., None]:
    """Wrap a script's main so that outside faults end in one line and a non-zero exit. Bugs keep their traceback."""
    script = sys._getframe(1).f_code
    edited = identity.edited_while_starting(script) if main.__module__ == "__main__" else None

    @functools.wraps(main)
    def guarded(argv: Argv = None) -> None:
        _SAID.clear()
        _TYPED[:] = sys.orig_argv if argv is None else ["python", script.co_filename, *argv]
        if WORLD > 1:
            _TYPED[:] = ["torchrun", f"--nproc-per-node={WORLD}", "--", *sys.argv]
        if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it would be cp1252
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            if edited:
                raise UserError(f"{edited} was edited while this command started, so run it again")
            with identity.pinned():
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
            if not is_out_of_memory(error):
                raise
            cause = "out of memory: use a smaller model, or a --device that has more"
        print(f"error: {printable(cause)}", file=sys.stderr)
        sys.exit(1)

    return guarded
