"""What goes on beside the training loop: the run's state, its checkpoints, its log, and signals."""

import json
import math
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors import safe_open
from torch import Tensor
from tqdm import tqdm

import t5_load
from cli import RANK, UserError, duration, notice, write_text
from devices import gather
from run_folder import CHECKPOINT

if TYPE_CHECKING:
    from training import Learner

LOG_EVERY, SAVE_SECONDS = 10, 240


@dataclass
class State:
    """How far a run has come."""

    steps: int = 0
    examples_seen: int = 0
    seconds: float = 0.0
    dev_loss: float = math.inf  # the best, which is that of the weights kept
    best_step: int = 0
    misses: int = 0
    checked: tuple[int, int] = (0, 0)  # the step, and the tenth of the schedule, of the last dev check
    stopped_by: str = ""
    log: list[dict[str, float]] = field(default_factory=list)


def save_checkpoint(path: Path, learner: "Learner", best: dict[str, Tensor], state: State) -> None:
    """One safetensors file: it is replaced whole or not at all, and loading it runs no code."""
    tensors = {f"model/{name}": value for name, value in learner.model.state_dict().items()}
    tensors |= {f"best/{name}": value for name, value in best.items()}
    for i, moments in learner.optimizer.state_dict()["state"].items():
        tensors |= {f"{i}/{name}": value for name, value in moments.items()}
    if RANK == 0:
        t5_load.write_tensors(path, tensors, state=json.dumps(asdict(state)))


def load_checkpoint(path: Path, learner: "Learner") -> tuple[dict[str, Tensor], State]:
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
    """Note Ctrl-C and SIGTERM, for the loop to act on between steps."""
    caught: list[int] = []

    def note(code: int, _: object) -> None:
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
            for name in row.keys() & {"loss", "dev_loss", "lr"}:
                if board:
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

    @staticmethod
    @contextmanager
    def open(folder: Path, state: State, save_every: int | None, tensorboard: bool) -> Iterator["Journal"]:
        bar = tqdm(total=1.0, bar_format="{percentage:3.0f}%|{bar:20}| {desc}", disable=True if RANK else None)
        with bar, metrics_log(folder, state, tensorboard) as write:
            yield Journal(folder, state, save_every, write, bar, saved_at=state.seconds)

    def save_due(self) -> bool:
        if self.save_every:
            return self.state.steps % self.save_every == 0
        return self.state.seconds - self.saved_at > SAVE_SECONDS

    def log(self, lr: float, loss: Tensor, dev_loss: float | None, saving: bool) -> None:
        """Reading a loss makes the host wait for a GPU, so most steps only keep it. None is saved unread."""
        state = self.state
        self.losses.append(loss)
        if saving or dev_loss is not None or state.steps % LOG_EVERY == 0 or self.loss is None:
            self.loss, self.losses = sum(gather(torch.stack(self.losses).mean().item())), []
            if not math.isfinite(self.loss + (dev_loss or 0)):
                raise UserError(f"the loss is not finite by step {state.steps}; any checkpoint is kept: lower --lr")
            row = {"step": state.steps, "examples": state.examples_seen, "seconds": round(state.seconds, 1)}
            self.write(row | {"lr": lr, "loss": self.loss} | ({} if dev_loss is None else {"dev_loss": dev_loss}))

    def show(self, progress: float, seconds_left: float, dev_loss: float | None) -> None:
        status = f"step {self.state.steps}, loss {self.loss:.4f}, {duration(seconds_left)} left"
        self.bar.set_description_str(status, refresh=False)
        self.bar.update(progress - self.bar.n)
        if dev_loss is not None:
            self.bar.clear()
            notice(f"{status}; dev loss {dev_loss:.4g}")

    def save(self, learner: "Learner", best: dict[str, Tensor], signalled: int) -> None:
        """After a signal, also exit."""
        save_checkpoint(self.folder / CHECKPOINT, learner, best, self.state)
        self.saved_at = self.state.seconds
        if signalled:
            notice(f"stopped and saved at step {self.state.steps}; repeat the command with --resume to go on")
            gather(None)  # torchrun kills the rest when one process leaves: wait for the writer
            raise SystemExit(128 + signalled)
