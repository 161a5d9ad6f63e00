"""Which code and which weights made a number, each as a short hash.

The source is read once, as this file is imported. Whatever a command imports later comes from that copy, so an edit
during a run changes neither what it does nor what it is recorded as.
"""

import difflib
import hashlib
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

PACKAGE = Path(__file__).resolve().parent
IS_INSTALLED = (PACKAGE / "model.py").exists()  # a wheel has the six scripts in the package, and a clone beside it
TOP = PACKAGE if IS_INSTALLED else PACKAGE.parent
SIX = "data", "evaluate", "model", "t5_load", "train_mlm", "train_seq2seq"


def digest(parts: Iterable[Any], digits: int = 10) -> str:
    """Of some bytes or arrays."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()[:digits]


def of_weights(model: Any) -> str:
    """Of the numbers that a model holds now, whatever has become of their file."""
    return digest(tensor.cpu().contiguous().numpy() for tensor in model.state_dict().values())


def _read_source() -> dict[Path, bytes]:
    """The package, the six scripts, and any file beside those that one of them imports. A plot.py does not count."""
    modules = [path for path in PACKAGE.rglob("*.py") if path.stem.isidentifier()]  # and no editor's backup
    waiting = modules + [TOP / f"{name}.py" for name in SIX]
    source = {}
    for path in waiting:
        if path not in source and path.is_file():
            source[path] = path.read_bytes().replace(b"\r\n", b"\n")
            waiting += [TOP / f"{name.decode()}.py" for name in re.findall(rb"\n *(?:from|import) (\w+)", source[path])]
    return source


SOURCE = _read_source()
CODE = digest(SOURCE[path] for path in sorted(SOURCE, key=Path.as_posix))


class _Pinned(SourceFileLoader):
    """Imports our modules from SOURCE."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("nanocogs.") and TOP / f"{name}.py" not in SOURCE:
            return None
        spec = PathFinder.find_spec(name, path)
        if not spec or not spec.origin or Path(spec.origin).resolve() not in SOURCE:
            return None
        spec.loader = cls(name, spec.origin)
        return spec

    def get_code(self, name: str) -> CodeType:
        return compile(SOURCE[Path(self.path).resolve()], self.path, "exec")


@contextmanager
def pinned() -> Iterator[None]:
    sys.meta_path.insert(0, _Pinned)
    try:
        yield
    finally:
        sys.meta_path.remove(_Pinned)


def edited_while_starting(script: CodeType) -> Path | None:
    """Python reads a script some seconds before SOURCE is read, and its first imports just after."""
    path = Path(script.co_filename).resolve()
    if path in SOURCE and compile(SOURCE[path], script.co_filename, "exec") != script:
        return path
    now = _read_source()
    return next((path for path in SOURCE if now.get(path) != SOURCE[path]), None)


def commit_and_edits() -> tuple[str | None, str]:
    """In a clone: its commit, and the diff that turns that commit's source into SOURCE."""

    def git(*words: str) -> bytes:
        return subprocess.run(["git", "-C", TOP, *words], capture_output=True, check=True).stdout

    try:
        commit = git("rev-parse", "HEAD").decode().strip()
        listed = re.findall(r"(\w+)\t(.*)", git("ls-tree", "-r", commit).decode())
    except (OSError, subprocess.CalledProcessError):
        return None, ""
    blobs = {name: blob for blob, name in listed}
    if "model.py" not in blobs:  # it only lies within some other repository
        return None, ""
    diff: list[str] = []
    for path, now in sorted(SOURCE.items()):
        name = path.relative_to(TOP).as_posix()
        if blobs.get(name) != blob_id(now):
            was = git("cat-file", "blob", blobs[name]) if name in blobs else b""
            old, new = (content.decode(errors="replace").splitlines() for content in (was, now))
            diff += difflib.unified_diff(old, new, f"a/{name}" if was else "/dev/null", f"b/{name}", lineterm="")
    return commit, "".join(f"{line}\n" for line in diff)


def blob_id(content: bytes) -> str:
    """The check sum that git gives a file."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()
