"""What every kind of parser must say, and what they all share: which rows they may see, and their stored outputs."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

import data
import run_folder
from cli import RANK, WORLD, UserError, notice, write_text
from data import Dataset, Row
from run_folder import Record
from scoring import Result, Verdict
from systems import Spec
from training_run import Options

VERSION = 1  # raise it with any change to what is decoded, so that stored outputs are not used again


class Trainer(ABC):
    """Making one does all that comes before the run folder is touched."""

    NEEDS_LFS = True  # or else any strings will do as outputs
    WRITES = False  # whether it is a network whose targets are tokens, as its sources are

    def __init__(self, spec: Spec, dataset: Dataset, options: Options) -> None:
        self.spec, self.dataset, self.options = spec, dataset, options
        self.learnt: Record = {}  # of the data, for the run's record

    @classmethod
    def settle(cls, spec: Spec) -> Spec:
        """Fill in this system's defaults, and refuse what it has no use for."""
        for name in "size", "model", "init", "trim_vocab":
            if getattr(spec, name) is not None:
                raise UserError(f"--{name.replace('_', '-')} is for T5, and not for --arch {spec.arch}")
        return spec

    def admit(self, rows: list[Row]) -> list[Row]:
        """Check the training rows, and note how they are written."""
        self.learnt["lfs"] = data.has_lfs(rows)
        self.learnt["punctuated"] = 2 * sum(row.sentence.endswith((".", "?")) for row in rows) > len(rows)
        if self.NEEDS_LFS and not self.learnt["lfs"]:
            flag = f"--target {self.spec.target}" if self.spec.target != "verbatim" else f"--arch {self.spec.arch}"
            raise UserError(f"{flag} needs logical forms with variables, and {self.dataset.name} has other outputs")
        if not self.options.allow_overlap:
            data.refuse_overlap(self.dataset, rows)
        if not self.spec.nonce:
            return rows
        if (renamed := data.with_nonce(rows)) == rows:
            raise UserError(f"--nonce: {self.dataset.name} has none of COGS's held-out words")
        return renamed

    def flags(self) -> Record:
        """All that makes this run what it is."""
        return asdict(self.spec) | {"seed": self.options.seed}

    @abstractmethod
    def train(self, folder: Path, record: Record) -> None:
        """Learn, save, and close the run."""


class Output(NamedTuple):
    lf: str
    hit_limit: bool


@dataclass(eq=False)
class Parser(ABC):
    """A finished run. Opening one and parsing with it change nothing, on disk or in the process."""

    folder: Path
    device: Any = None  # given by name
    constrain: bool = True
    max_length: int | None = None
    precision: str = "auto"
    variables: str = "greedy"  # or "fresh" or "unshared": see fresh_variables.py
    step: int | None = None  # of a snapshot

    NAMES_VARIABLES = False  # whether `variables` means anything to this system

    def __post_init__(self) -> None:
        self.record = run_folder.finished(self.folder, "parser")
        self.constrain = self.constrain and Spec.of(self.record).system.constrained
        if self.variables != "greedy" and not self.NAMES_VARIABLES:
            raise UserError(f"{self.folder} does not choose its variables: only a model of verbatim LFs does")
        self.open()

    @abstractmethod
    def open(self) -> None:
        """Read the run's files."""

    @abstractmethod
    def batches(self, sentences: Sequence[str]) -> Iterator[list[str]]:
        """Group the sentences. Any that is too long is refused before the first group."""

    @abstractmethod
    def parse(self, sentences: Sequence[str]) -> list[Output]:
        """One batch."""

    @abstractmethod
    def depends_on(self) -> tuple[tuple[Any, ...], list[Path]]:
        """The settings and the files on which an output depends."""

    def tune_process(self) -> None:  # noqa: B027
        """What a command may do, and a library may not."""

    def typed(self, text: str) -> str:
        return data.typed(text) if self.record.get("punctuated", True) else " ".join(data.words(text))

    def parse_one(self, sentence: str) -> str:
        """For a sentence that the user gave, with notices of what went wrong."""
        ((lf, hit_limit),) = self.parse(next(self.batches([sentence])))
        if hit_limit:
            notice("this output hit the length limit")
        return lf

    def readings(self, sentence: str) -> list[dict[str, Any]]:
        raise UserError(f"--readings needs a run of --arch grammar, and {self.folder} gives one output a sentence")

    def review(self, verdicts: list[Verdict]) -> tuple[list[Verdict], Result]:
        """What this system knows of its own misses: their causes, and fields for the result, such as a caveat."""
        return verdicts, {}

    def fingerprint(self) -> str:
        settings, files = self.depends_on()
        digest = hashlib.sha256(repr((VERSION, *settings)).encode())
        for path in files:
            with open(path, "rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()[:16]

    def parse_all(self, sentences: Sequence[str]) -> tuple[list[Output], int]:
        """Also says how many were decoded anew: each batch is stored in the run folder, so a stop loses little."""
        path = self.folder / f"decoded-{self.fingerprint()}.jsonl"
        done = everyones(read_stored(path) if RANK == 0 else {})
        todo = [sentence for sentence in dict.fromkeys(sentences) if sentence not in done]
        if reused := len(set(sentences)) - len(todo):
            notice(f"{reused:,} sentences were already decoded with these weights")
        batches = list(self.batches(todo))
        with tqdm(total=len(todo), unit=" sentences", disable=True if RANK else None, leave=False) as bar:
            for i in range(0, len(batches), WORLD):
                mine = batches[i + RANK] if i + RANK < len(batches) else []
                new = everyones(dict(zip(mine, self.parse(mine), strict=True)) if mine else {})
                if RANK == 0:
                    with open(path, "a") as file:
                        file.write(stored_lines(new))
                done |= new
                bar.update(len(new))
        return [done[sentence] for sentence in sentences], len(todo)


def everyones(outputs: dict[str, Output]) -> dict[str, Output]:
    if WORLD == 1:
        return outputs
    from devices import gather

    return {sentence: output for part in gather(outputs) for sentence, output in part.items()}


def stored_lines(outputs: dict[str, Output]) -> str:
    return "".join(json.dumps([sentence, *output]) + "\n" for sentence, output in outputs.items())


def read_stored(path: Path) -> dict[str, Output]:
    done, torn = {}, False
    for line in path.read_bytes().splitlines(keepends=True) if path.exists() else []:
        try:
            sentence, lf, hit_limit = json.loads(line)
            done[sentence], torn = Output(lf, hit_limit), torn or not line.endswith(b"\n")
        except (ValueError, TypeError):  # a kill in the middle of a write
            torn = True
    if torn:
        write_text(path, stored_lines(done))
    return done
