"""The kinds of parser. Each is one file here, with a `Trainer` and a `Parser` (see base.py), and one line of SYSTEMS.

The scripts train and decode the paper's T5 themselves, and come here only when a flag asks for another kind.
"""

import importlib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import run_folder
from cli import UserError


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
    ("t5", "decoder", "canonical"): System("t5_canonical", "{} canonical", "writes outputs in a simpler normal form"),
    ("t5", "decoder", "frames"): System("t5_frames", "{} frames", f"writes tags {BIASED}", constrained=True),
    ("t5", "tagger", "frames"): System("t5_tagger", "{} tagger", f"gives words tags {BIASED}", constrained=True),
    ("lstm", "decoder", "verbatim"): System("lstm", "LSTM", "Wu et al.'s baseline, from random weights", True),
    ("transformer", "decoder", "verbatim"): System(
        "transformer", "Transformer", "Wu et al.'s, from random weights", True
    ),
    ("cbr", "decoder", "verbatim"): System("cbr", "cue-based", "makes one retrieval a token; from random weights"),
    ("cbr", "tagger", "frames"): System(
        "cbr_tagger", "cue-based tagger", f"makes one retrieval a word, and gives tags {BIASED}", constrained=True
    ),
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
    attention: str | None = None  # of the cue-based model; None is learnt
    as_published: bool = False  # no flag: a new LSTM or Transformer has every detail of Wu et al.'s

    @staticmethod
    def of(record: run_folder.Record) -> "Spec":
        flags = record["flags"]
        return Spec(**{field.name: flags[field.name] for field in fields(Spec) if field.name in flags})

    @property
    def is_the_papers(self) -> bool:
        """A pretrained T5 that writes each output as the data has it, with none of our additions."""
        added = self.trim_vocab or self.nonce or self.expose
        return (self.arch, self.target, self.init) == ("t5", "verbatim", "pretrained") and not added

    def with_t5_defaults(self, trim_vocab: bool) -> "Spec":
        from t5_load import T5_NAMES

        if self.size == "tiny" and self.init == "pretrained":
            raise UserError("--size tiny has no pretrained weights: drop --init pretrained")
        size = self.size or (None if self.model else "small")
        model = self.model or T5_NAMES.get(size or "")
        init = self.init or ("random" if size == "tiny" else "pretrained")
        trim_vocab = trim_vocab if self.trim_vocab is None else self.trim_vocab
        return replace(self, size=size, model=model, init=init, trim_vocab=trim_vocab)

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
        if self.attention:
            words.append(f"{self.attention.replace('none', 'no')} attention")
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
    if spec.attention and spec.arch != "cbr":
        raise UserError("--attention is for --arch cbr")
    attention = None if spec.attention == "learnt" else spec.attention
    spec = replace(spec, target=spec.target or targets[0], attention=attention)
    name = spec.system.name
    if spec.expose and not module(spec).Trainer.WRITES:
        raise UserError(f"--expose needs a network that writes tokens, which a {name.split()[-1]} is not")
    if spec.arch == "t5":
        return spec.with_t5_defaults(trim_vocab=spec.target != "verbatim")
    return module(spec).Trainer.settle(spec)


def parser_class(folder: Path, step: int | None = None) -> Any:
    return module(Spec.of(run_folder.Run.at(folder, step).record)).Parser


def open_parser(folder: Path, **how: Any) -> Any:
    """A run of train_seq2seq.py, of any kind, as a Parser that is ready to use."""
    return parser_class(folder, how.get("step"))(folder, **how)
