"""What goes on beside the training loop: its schedule and clock, its checkpoints, its log, and Ctrl-C."""

import json
import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from tqdm import tqdm

import t5_load
from cli import RANK, WORLD, UserError, duration, gather, notice, write_text
from run_folder import CHECKPOINT
from training_run import Diverged, Recipe, State

LOG_EVERY = 10  # steps
SAVE_SECONDS = 240
DEV_CHECKS, DEV_GAP = 10, 20  # dev loss is measured at each tenth of the schedule, but this many steps apart or more
Learner = Any  # training.py's: it has a `model` and an `optimizer`


@dataclass(frozen=True)
class Schedule:
    """It ends after so many steps or so many seconds, whichever comes first."""

    recipe: Recipe
    steps: int
    seconds: float

    @staticmethod
    def of(recipe: Recipe, examples: int) -> "Schedule":
        return Schedule(recipe, recipe.steps(examples), 60 * (recipe.minutes or math.inf))

    def progress(self, state: State, ahead: int = 0) -> float:
        return min(1.0, max((state.steps + ahead) / self.steps, state.seconds / self.seconds))

    def lr(self, state: State) -> float:
        warmup = self.recipe.warmup
        rising = self.progress(state, ahead=1) / warmup if warmup else 1.0
        falling = (1 - self.progress(state)) / (1 - warmup)
        return self.recipe.lr * min(rising, falling, 1.0)

    def left(self, state: State, pace: float) -> float:
        """In seconds, at `pace` seconds a step."""
        return max(0.0, min((self.steps - state.steps) * pace, self.seconds - state.seconds))

    def ended_by(self, state: State, pace: float) -> str:
        if state.steps == self.steps:
            return "max_steps" if self.steps == self.recipe.max_steps else "epochs"
        return "minutes" if state.seconds + pace > self.seconds else ""

    def check_due(self, state: State, gap: int = DEV_GAP) -> bool:
        """Whether to measure dev loss now. If so, the state notes it."""
        last_step, last_tenth = state.checked
        tenth = int(self.progress(state) * DEV_CHECKS)
        due = bool(state.stopped_by) or (tenth > last_tenth and state.steps >= last_step + gap)
        if due:
            state.checked = state.steps, tenth
        return due


class Clock:
    """Training time, over all the starts of a run."""

    def __init__(self, schedule: Schedule, state: State) -> None:
        self.schedule, self.state = schedule, state
        self.zero = time.monotonic() - state.seconds
        self.first_step, self.first_second = state.steps, state.seconds
        self.left = math.inf

    def tick(self, examples: int, caught: list[int]) -> int:
        """Count a step. Returns the signal that any process has caught, or 0."""
        state = self.state
        state.steps += 1
        state.examples_seen += examples
        # Clocks and signals differ between processes, so agree on both before deciding anything by them.
        seconds, signals = zip(*gather((time.monotonic() - self.zero, max(caught, default=0))), strict=True)
        state.seconds = max(seconds)
        pace = (state.seconds - self.first_second) / (state.steps - self.first_step)
        state.stopped_by = self.schedule.ended_by(state, pace)
        self.left = self.schedule.left(state, pace)
        if state.steps == self.first_step + 3 and self.left > 7200 and not self.schedule.recipe.minutes:
            notice(f"At this pace the run needs {duration(self.left)}. --minutes 30 fits it into half an hour.")
        return max(signals)


def save_checkpoint(path: Path, learner: Learner, best: dict[str, Tensor], state: State) -> None:
    """One safetensors file: it is replaced whole or not at all, and loading it runs no code."""
    tensors = {f"model/{name}": value for name, value in learner.model.state_dict().items()}
    tensors |= {f"best/{name}": value for name, value in best.items()}
    for i, moments in learner.optimizer.state_dict()["state"].items():
        tensors |= {f"{i}/{name}": value for name, value in moments.items()}
    if RANK == 0:
        t5_load.write_tensors(path, tensors, state=json.dumps(asdict(state)))


def load_checkpoint(path: Path, learner: Learner) -> tuple[dict[str, Tensor], State]:
    """Restore the model and the optimizer. Returns the best weights so far, and the state."""
    groups: dict[str, dict[str, Tensor]] = {"best": {}}
    for key, tensor in t5_load.read_tensors(path).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor.clone()  # or the mapped file would stay on disk
    try:
        with safe_open(path, "pt") as file:
            state = State(**json.loads(file.metadata()["state"]))
        learner.model.load_state_dict(groups.pop("model"))
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} is not a checkpoint of this model") from error
    best = groups.pop("best")
    moments = {int(i): group for i, group in groups.items()}
    learner.optimizer.load_state_dict(learner.optimizer.state_dict() | {"state": moments})
    notice(f"resuming at step {state.steps}")
    return best, state


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, for the loop to act on between steps. A second Ctrl-C does not wait."""
    caught: list[int] = []

    def note(code: int, _: object) -> None:
        if code == signal.SIGINT and code in caught and WORLD == 1:  # torchrun passes one Ctrl-C on as two
            raise KeyboardInterrupt
        if RANK == 0 and not caught:  # `print` is not safe in a signal handler
            os.write(2, b"\nending this step, to save it as a checkpoint; Ctrl-C again stops now and keeps the last\n")
        caught.append(code)

    before = {code: signal.signal(code, note) for code in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield caught
    finally:
        for code, handler in before.items():
            signal.signal(code, handler)


@contextmanager
def metrics_log(folder: Path, state: State, tensorboard: bool) -> Iterator[Callable[[dict[str, float]], None]]:
    """Yield the function that logs a row. Rows from after the checkpoint are dropped, as their steps come again."""
    if RANK != 0:
        yield state.log.append
        return
    write_text(folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in state.log))
    with ExitStack() as stack:
        board = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            board = stack.enter_context(SummaryWriter(folder / "tensorboard", purge_step=state.steps + 1))

        def log(row: dict[str, float]) -> None:
            state.log.append(row)
            with open(folder / "metrics.jsonl", "a") as file:
                file.write(json.dumps(row) + "\n")
            if board:
                for name in row.keys() & {"loss", "dev_loss", "lr"}:
                    board.add_scalar(name, row[name], row["step"])

        yield log


@dataclass
class Journal:
    """Keeps the user, the log and the checkpoint up to date with the state."""

    folder: Path
    state: State
    save_every: int | None
    write: Callable[[dict[str, float]], None]
    bar: tqdm
    saved_at: float
    losses: list[Tensor] = field(default_factory=list)  # since the last row of the log
    loss: float | None = None  # in that row
    _status: str = "no step done yet"
    _opened: float = field(default_factory=time.perf_counter)
    _next_line: float = 10.0  # seconds after that

    @staticmethod
    @contextmanager
    def open(folder: Path, state: State, save_every: int | None, tensorboard: bool) -> Iterator["Journal"]:
        layout = "{percentage:3.0f}%|{bar:10}| {desc}"
        bar = tqdm(total=1.0, bar_format=layout, miniters=0, disable=True if RANK else None)
        with bar, metrics_log(folder, state, tensorboard) as write:
            yield Journal(folder, state, save_every, write, bar, saved_at=state.seconds)

    def save_due(self) -> bool:
        if self.save_every:
            return self.state.steps % self.save_every == 0
        return self.state.seconds - self.saved_at > SAVE_SECONDS

    def log(self, lr: float, loss: Tensor, dev_loss: float | None, saving: bool) -> None:
        """Reading a loss makes the host wait for a GPU, so most steps only keep it. No step is saved unread."""
        state = self.state
        self.losses.append(loss)
        if saving or dev_loss is not None or state.steps % LOG_EVERY == 0 or self.loss is None:
            self.loss = sum(gather(torch.stack(self.losses).mean().item()))
            self.losses = []
            if not math.isfinite(self.loss + (dev_loss or 0)):
                raise Diverged(f"the loss is not finite by step {state.steps}: go on with --resume and a lower --lr")
            row = {"step": state.steps, "examples": state.examples_seen, "seconds": round(state.seconds, 1)}
            self.write(row | {"lr": lr, "loss": self.loss} | ({} if dev_loss is None else {"dev_loss": dev_loss}))

    def show(self, progress: float, seconds_left: float, dev_loss: float | None) -> None:
        self._status = f"step {self.state.steps}, loss {self.loss:.4f} nats a token, {duration(seconds_left)} left"
        self.bar.n = progress
        if dev_loss is not None:
            self.bar.clear()
            notice(f"{self._status}; dev loss {dev_loss:.4g}")

    def show_pass(self, number: int, passes: int) -> None:
        """Within a step. A log file has no bar, so it gets lines, at gaps that grow to five minutes."""
        status = f"{self._status}; pass {number} of {passes}"
        if not self.bar.disable:
            self.bar.set_description_str(status, refresh=False)
            self.bar.update(0)  # it is drawn ten times a second at most
        elif (seconds := time.perf_counter() - self._opened) > self._next_line:
            self._next_line = seconds + min(seconds, 300)
            notice(status)

    def save(
        self, learner: Learner, best: dict[str, Tensor], signalled: int, save_weights: Callable | None = None
    ) -> None:
        """`save_weights` also writes the model alone, for evaluate.py. After a signal, exit."""
        save_checkpoint(self.folder / CHECKPOINT, learner, best, self.state)
        if save_weights and RANK == 0:
            latest = self.folder / f"unfinished-{self.state.steps}.safetensors"
            save_weights(latest, learner.model)
            for path in set(self.folder.glob("unfinished-*.safetensors")) - {latest}:
                path.unlink()
        self.saved_at = self.state.seconds
        if signalled:
            notice(f"stopped and saved at step {self.state.steps}; repeat the command with --resume to go on")
            gather(None)  # torchrun kills the rest when one process leaves: wait for the writer
            raise SystemExit(128 + signalled)
