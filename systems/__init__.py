"""The kinds of parser. Each is one file here, with a `Trainer` and a `Parser` (see base.py), and one line of SYSTEMS.

No file outside this folder asks which architecture, head or target it has. Nothing here needs torch.
"""

import importlib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import run_folder
from cli import UserError

if TYPE_CHECKING:
    from systems.base import Parser


class System(NamedTuple):
    file: str
    name: str  # in tables and in the names of folders
    about: str  # for the report
    papers: bool = False  # whether the paper's Table 4 has it
    constrained: bool = False  # whether it has constraints that --unconstrained lifts


OUTSIDE = "outside"  # the --arch, in a report, of predictions that were made elsewhere
BIASED = "designed knowing what gen holds out"
# By --arch, --head and --target. Without --target, the first line that fits is taken.
SYSTEMS = {
    ("t5", "decoder", "verbatim"): System("t5_text", "{} verbatim", "writes each output as the data has it", True),
    ("t5", "decoder", "canonical"): System("t5_canonical", "{} canonical", "writes LFs with variables in order"),
    ("t5", "decoder", "frames"): System("t5_frames", "{} frames", f"writes tags {BIASED}", constrained=True),
    ("t5", "tagger", "frames"): System("t5_tagger", "{} tagger", f"gives words tags {BIASED}", constrained=True),
    ("lstm", "decoder", "verbatim"): System("lstm", "LSTM", "Wu et al.'s baseline, from random weights", True),
    ("transformer", "decoder", "verbatim"): System(
        "transformer", "Transformer", "Wu et al.'s, from random weights", True
    ),
    ("cbr", "decoder", "verbatim"): System("cbr", "cue-based", "makes one retrieval a token; from random weights"),
    ("grammar", "decoder", "verbatim"): System("induced", "grammar", f"counts rules, by a method {BIASED}"),
}


@dataclass(frozen=True)
class Spec:
    """The flags that say which parser. None stands for the system's default, or for a flag that it has no use for."""

    arch: str = "t5"
    size: str | None = None
    model: str | None = None
    init: str | None = None
    target: str | None = None
    head: str = "decoder"
    trim_vocab: bool | None = None
    nonce: bool = False
    expose: str | None = None
    expose_steps: int | None = None

    @staticmethod
    def of(record: run_folder.Record) -> "Spec":
        return Spec(
            **{field.name: record["flags"][field.name] for field in fields(Spec) if field.name in record["flags"]}
        )

    @property
    def system(self) -> System:
        if self.arch == OUTSIDE:
            return System("", "{}", "someone's predictions, scored here")
        if (found := SYSTEMS.get((self.arch, self.head, self.target or ""))) is None:
            raise UserError(f"--arch {self.arch} with --head {self.head} cannot write --target {self.target}")
        return found

    def words(self, random: str, nonce: str) -> list[str]:
        """The system's name, and what sets this one apart."""
        words = [self.system.name.format(f"T5-{self.size}" if self.size else Path(self.model or "").name)]
        if self.init == "random" and random:
            words.append(random)
        if self.expose:
            words.append(f"after {Path(self.expose).stem}")
        return [*words, nonce] if self.nonce else words

    def folder_name(self, data_name: str, seed: int) -> str:
        name, *rest = self.words("" if self.size == "tiny" else "random", "nonce")
        name = name if self.model and not self.size else name.removeprefix("T5-").lower()
        return "-".join([*(word.replace(" ", "-") for word in (name, *rest)), Path(data_name).name, f"seed{seed}"])


def module(spec: Spec) -> ModuleType:
    return importlib.import_module(f"{__name__}.{spec.system.file}")


def settle(spec: Spec) -> Spec:
    """Fill in the defaults, and refuse flags that do not go together."""
    targets = [target for arch, head, target in SYSTEMS if (arch, head) == (spec.arch, spec.head)]
    if not targets:
        raise UserError(f"--arch {spec.arch} has no --head {spec.head}")
    if spec.expose_steps and not spec.expose:
        raise UserError("--expose-steps needs --expose")
    spec = replace(spec, target=spec.target or targets[0])
    if spec.expose and not module(spec).Trainer.WRITES:
        raise UserError(f"--expose needs a network that writes tokens, which a {spec.system.name.split()[-1]} is not")
    return module(spec).Trainer.settle(spec)


def parser_class(folder: Path) -> type["Parser"]:
    return module(Spec.of(run_folder.finished(folder, "parser"))).Parser


def open_parser(folder: Path, **how: Any) -> "Parser":
    """A finished run of train_seq2seq.py, of any kind, ready to use."""
    return parser_class(folder)(folder, **how)
