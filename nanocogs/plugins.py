"""The two things that a parser is made of: an architecture, and a target. The paper's are in the six scripts.

Any other is a file in nanocogs/parsers/, which is imported only when a flag or a run's record names it.
"""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import data
from nanocogs.cli import UserError
from nanocogs.files import Record


class Architecture(NamedTuple):
    """How to get a kind of network. t5_load.PRETRAINED_T5 shows the arguments."""

    tokenizer: Callable[[Record, list[data.Row], set[str], set[str]], Any]
    build: Callable[[Record, Any], Any]  # a network to train
    load: Callable[[str, str], Any]  # a trained one, from a folder and the name of its weights
    recipe: Any = None  # a Recipe, if the target's does not suit it


def architecture(flags: Record) -> Architecture:
    name = flags["arch"]
    if name == "t5" and flags["head"] == "tagger":
        name = "tagger"
    elif name == "t5" and flags["init"] == "random":
        name = "scratch"
    elif name == "t5":
        import t5_load

        return t5_load.PRETRAINED_T5
    return _named("--arch", name, "architecture")(flags)


def target(flags: Record) -> type[data.Target]:
    return data.Target if flags["target"] == "verbatim" else _named("--target", flags["target"], "Target")


def _named(flag: str, name: str, part: str) -> Any:
    is_there = name.isidentifier() and (Path(__file__).parent / "parsers" / f"{name}.py").is_file()
    module = importlib.import_module(f"nanocogs.parsers.{name}") if is_there else None
    if not hasattr(module, part):
        raise UserError(f"there is no {flag} {name}: see --help, or define `{part}` in nanocogs/parsers/{name}.py")
    return getattr(module, part)
