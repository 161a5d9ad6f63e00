"""What every kind of parser must say, and what they all share, such as which rows they may see."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import data
import run_folder
import training_run
from cli import UserError, notice
from data import Dataset, Row
from run_folder import DECODING_VERSION as VERSION  # noqa: F401 (released here)
from run_folder import Output, Record, everyones, read_stored, stored_lines  # noqa: F401 (released here)
from scoring import Result, Verdict
from systems import Spec
from training_run import Options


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
        self.learnt |= training_run.describe(rows)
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

    def train_in(self, folder: Path) -> None:
        with training_run.open_run(folder, "parser", self.flags(), self.dataset, self.options) as record:
            if not record["finished"]:
                self.train(folder, record)


@dataclass(eq=False)
class Parser(ABC):
    """A finished run. Opening one and parsing with it change nothing, on disk or in the process."""

    folder: Path
    device: Any = None  # given by name
    constrain: bool = True
    max_length: int | None = None
    precision: str = "auto"
    variables: str = "greedy"  # or "fresh", "unshared" or "sample": see fresh_variables.py
    step: int | None = None  # of a snapshot, which an unfinished run may have too
    top_p: float = 1.0
    seed: int = 0  # of sampling
    moved_data: str | None = None  # for a run whose record lacks what its training rows must tell

    NAMES_VARIABLES = False  # whether `variables` means anything to this system
    SLOW = False  # whether all of gen can take hours on a CPU

    def __post_init__(self) -> None:
        self.saved = run_folder.Run.at(self.folder, self.step)
        self.record = self.saved.record
        self.constrain = self.constrain and Spec.of(self.record).system.constrained
        if self.variables != "greedy" and not self.NAMES_VARIABLES:
            raise UserError(f"{self.folder} does not choose its variables, or sample: only a verbatim model does")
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
        return run_folder.fingerprint(*self.depends_on())

    def parse_all(self, sentences: Sequence[str]) -> tuple[list[Output], int]:
        """Also says how many were decoded anew: the outputs are stored in the run folder."""
        return run_folder.decode_once(self.folder, self.fingerprint(), sentences, self.batches, self.parse)
