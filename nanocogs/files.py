"""Read text strictly, and write files that appear whole or not at all."""

import argparse
import codecs
import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nanocogs.cli import Given, UserError, pick

Record = dict[str, Any]  # a JSON object
# A spreadsheet would run a cell that starts so as a formula, unless it is a number. It may have a guard already.
FORMULA = r"(?![+-][0-9.]+\Z)(?=(?:'|[^\S\n])*[=+@-])"


@dataclass(frozen=True)
class Format:
    """What a user has said about her files. None is for datasets/reader.py to find out."""

    encoding: str | None = None
    delimiter: str | None = None
    quotes: str | None = None
    roles: str | None = None  # the value of --columns
    shared: bool = False  # whether `roles` may be meant for another file of the command
    parallel: str | None = None  # such as "en,de": what differs between the names of a file of sources and of targets
    table: str | None = None  # its key, in JSON that holds several

    @staticmethod
    def add_flags(flags: argparse.ArgumentParser) -> None:
        add = flags.add_argument_group("for a file of your own that is refused (docs/data.md)").add_argument
        add("--columns", metavar="ROLE=COLUMN,...", help="such as sentence=question,gold=2")
        add("--parallel", metavar="SOURCE,TARGET", help="two files' names, or the parts that differ, such as en,de")
        add("--table", metavar="KEY", help="which to read, of several tables in one JSON file")
        add("--encoding", help="for a file that is not UTF-8 or UTF-16, such as cp1252")
        add("--delimiter", choices=("tab", "comma", "semicolon", "space", "none"), help="what separates cells")
        add("--quotes", choices=("csv", "literal"), help='whether " wraps a cell or is plain text')

    @staticmethod
    def of(given: Given) -> "Format":
        files = [flag for flag in ("data", "gold", "predictions", "expose") if given.get(flag)]
        roles = given.get("columns")
        return pick(Format, given, roles=roles, shared=bool(roles) and len(files) > 1)


def decode(content: bytes, path: Path, encoding: str | None = None) -> str:
    if not encoding:
        encoding = "utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}:{line}: not {error.encoding} text; name its encoding, as in --encoding cp1252"
        ) from error
    except (LookupError, UnicodeError) as error:
        raise UserError(f"--encoding: there is no text encoding called {encoding!r}") from error


def clean(text: str) -> str:
    """Undo what cannot be seen: byte order marks, no-break spaces, and accents that are saved apart from a letter."""
    return unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\xa0", " ")


def read_json(path: Path, shape: Record | None = None) -> Record:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} does not hold a JSON object")
    return shaped(value, shape or {}, path)


def shaped(value: Record, shape: Record, path: Path) -> Record:
    """Check a file's object. `shape` gives the type, or the shape, of each field."""
    for key, kind in shape.items():
        if not isinstance(value.get(key, ...), dict if isinstance(kind, dict) else kind):
            raise UserError(f"{path} is not as nanocogs needs it: its {key!r} is missing or of the wrong kind")
        if isinstance(kind, dict):
            shaped(value[key], kind, path)
    return value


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


def is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a pipe: it can be neither read back nor replaced."""
    return str(path.parent) in ("/dev", "/dev/fd") or path.is_fifo() or path.is_char_device()


def write_text(path: Path, text: str) -> None:
    stream = is_stream(path)
    with nullcontext(path) if stream else atomic(path) as scratch, open(scratch, "ab" if stream else "wb") as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def tsv(rows: Iterable[Sequence[object]], guard: bool = False, delimiter: str = "\t") -> str:
    """With `guard`, a cell or a line in one that a spreadsheet would run as a formula gets a ' before it."""
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    for row in rows:
        cells = [re.sub(r"\r\n?", "\n", str(cell)) for cell in row]  # csv would not quote a lone CR
        writer.writerow(re.sub(rf"(?m)^{FORMULA}", "'", cell) if guard else cell for cell in cells)
    return out.getvalue()
