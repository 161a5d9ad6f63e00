"""What goes on beside the training loop: its state and checkpoints, its log and progress bar, and Ctrl-C."""

import argparse
import json
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from tqdm import tqdm

import t5_load
from model import Model
from nanocogs import devices, runs
from nanocogs.cli import RANK, WORLD, UserError, broadcast, duration, gather, is_out_of_memory, notice
from nanocogs.files import Record, write_text

LOG_EVERY = 10  # steps
SAVE_SECONDS = 240
SaveWeights = Callable[[Path, Model], None]


@dataclass
class State:
    """How far a run has come."""

    steps: int = 0
    examples_seen: int = 0
    seconds: float = 0.0
    dev_loss: float = math.inf  # of the weights that are kept
    best_step: int = 0
    misses: int = 0  # dev checks since the best
    checked: tuple[int, int] = (0, 0)  # the step, and the tenth of the schedule, of the last dev check
    stopped_by: str = ""
    log: list[dict[str, float]] = field(default_factory=list)

    def facts(self) -> Record:
        """For the run's record."""
        facts = {"steps": self.steps, "examples_seen": self.examples_seen, "seconds": round(self.seconds, 1)}
        if not math.isfinite(self.dev_loss):  # it has not been measured yet
            return facts
        return facts | {"dev_loss": self.dev_loss, "best_step": self.best_step, "stopped_by": self.stopped_by}


def save_checkpoint(
    run: runs.Run, model: Model, optimizer: Any, best: dict[str, Tensor], state: State, save_weights: SaveWeights | None
) -> None:
    """One safetensors file, so loading it runs no code. `save_weights` also writes the model alone, for evaluate.py."""
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    tensors |= {f"best/{name}": value for name, value in best.items()}
    for i, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"{i}/{name}": value for name, value in moments.items()}
    if RANK == 0:
        t5_load.write_tensors(run.folder / runs.CHECKPOINT, tensors, state=json.dumps(asdict(state)))
    if RANK == 0 and save_weights:
        older = runs.by_step(run.folder, "unfinished")
        save_weights(run.folder / f"unfinished-{state.steps}.safetensors", model)
        for step in older.keys() - {state.steps}:
            with suppress(PermissionError):  # on Windows, while evaluate.py reads it
                older[step].unlink()
    run.save(**state.facts())
    run.replace_old_run()


def load_checkpoint(run: runs.Run, model: Model, optimizer: Any) -> tuple[State, dict[str, Tensor]]:
    """Restore the model and the optimizer, if the run has a checkpoint. Returns the state, and the best weights."""
    path = run.folder / runs.CHECKPOINT
    if not broadcast(path.exists()):
        return State(), {}
    groups: dict[str, dict[str, Tensor]] = {"best": {}}
    for key, tensor in t5_load.read_tensors(path).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor.clone()  # or the mapped file could not be replaced
    try:
        with safe_open(path, "pt") as file:
            state = State(**json.loads(file.metadata()["state"]))
        model.load_state_dict(groups.pop("model"))
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} is not a checkpoint of this model") from error
    best = groups.pop("best")
    moments = {int(i): group for i, group in groups.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    notice(f"resuming at step {state.steps}")
    return state, best


class Monitor(ExitStack):
    """Around the loop: keeps the time, the log and the user up to date, and notes Ctrl-C and SIGTERM."""

    def __init__(self, model: Model, run: runs.Run, state: State, args: argparse.Namespace) -> None:
        super().__init__()
        self.model = model
        self.max_tokens = args.max_tokens
        self.run = run
        self.state = state
        self.save_every = args.save_every
        self.saved_at = state.seconds
        self.zero = time.monotonic() - state.seconds
        self.first_step = state.steps + 1
        self.next_line = state.seconds + 10  # when a log file, which has no bar, hears from us next
        self.losses: list[Tensor] = []  # since the last row of the log
        self.caught = 0  # a signal that this process has caught
        self.signal = 0  # one that any process had caught by the end of the last step
        self.board = self._tensorboard() if args.tensorboard and RANK == 0 else None
        layout = "{percentage:3.0f}%|{bar:10}| {desc}"
        self.bar = self.enter_context(tqdm(total=1.0, bar_format=layout, miniters=0, disable=True if RANK else None))
        for code in signal.SIGINT, signal.SIGTERM:
            self.callback(signal.signal, code, signal.signal(code, self._catch))
        if RANK == 0:  # rows from after the checkpoint are dropped, as their steps come again
            write_text(run.folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in state.log))

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        if exception[1] and is_out_of_memory(exception[1]):
            fewer = max(1, devices.micro_batch_limits(self.model, self.max_tokens)[0] // 2)
            raise UserError(f"out of memory: repeat the command with --resume, and --max-tokens {fewer}")

    def _tensorboard(self) -> Any:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise UserError("--tensorboard needs the tensorboard package: pip install tensorboard") from error
        return self.enter_context(SummaryWriter(self.run.home / "tensorboard", purge_step=self.first_step))

    def _catch(self, code: int, _: object) -> None:
        if code == signal.SIGINT == self.caught and WORLD == 1:  # torchrun passes one Ctrl-C on as two
            raise KeyboardInterrupt
        if RANK == 0 and not self.caught:  # `print` is not safe in a signal handler
            os.write(2, b"\nending this step to save it, which can take a minute; Ctrl-C again keeps the last save\n")
        self.caught = code

    def end_step(self, loss: Tensor) -> float:
        """Returns the seconds of training so far. Processes differ in their clocks and signals, and agree here."""
        self.losses.append(loss)
        reports = gather((time.monotonic() - self.zero, self.caught))
        self.signal = max(code for _, code in reports)
        return max(seconds for seconds, _ in reports)

    def checkpoint_due(self) -> bool:
        if self.save_every:
            return bool(self.signal) or self.state.steps % self.save_every == 0
        return bool(self.signal) or self.state.seconds - self.saved_at > SAVE_SECONDS

    def log(self, lr: float, progress: float, dev_loss: float | None) -> None:
        """Reading a loss makes the host wait for a GPU, so most steps only keep it. No step is saved unread."""
        state = self.state
        due = state.steps % LOG_EVERY == 0 or state.steps == self.first_step
        if due or dev_loss is not None or self.checkpoint_due():
            self._write_row(lr, dev_loss)
        left = state.seconds / progress - state.seconds
        status = f"step {state.steps}, loss {state.log[-1]['loss']:.4f} nats a token, {duration(left)} left"
        self.bar.set_description_str(status, refresh=False)
        self.bar.update(progress - self.bar.n)
        if dev_loss is not None:
            self.bar.clear()
            notice(f"{status}; dev loss {dev_loss:.4g}")
        elif self.bar.disable and state.seconds > self.next_line:
            self.next_line = state.seconds + min(state.seconds, 300)
            notice(status)
        if state.steps == 2 and left > 7200 and self.run.record["device"] == "cpu":
            self.bar.clear()
            notice(f"On this CPU the run needs about {duration(left)}. For a quick look: --minutes 30 --out runs/quick")

    def _write_row(self, lr: float, dev_loss: float | None) -> None:
        state = self.state
        loss = sum(gather(torch.stack(self.losses).mean().item()))
        self.losses = []
        if not math.isfinite(loss + (dev_loss or 0)):
            self.run.save(diverged=True)
            raise UserError(f"the loss is not finite by step {state.steps}: go on with --resume and a lower --lr")
        measures = {"lr": lr, "loss": loss} | ({} if dev_loss is None else {"dev_loss": dev_loss})
        state.log.append({"step": state.steps, "examples": state.examples_seen, "seconds": round(state.seconds, 1)})
        state.log[-1] |= measures
        if RANK == 0:
            with open(self.run.folder / "metrics.jsonl", "a") as file:
                file.write(json.dumps(state.log[-1]) + "\n")
        if self.board:
            for name, value in measures.items():
                self.board.add_scalar(name, value, state.steps)

    def saved(self) -> None:
        """A checkpoint has been written. After a signal, exit."""
        self.saved_at = self.state.seconds
        if self.signal:
            notice(f"stopped and saved at step {self.state.steps}; repeat the command with --resume to go on")
            gather(None)  # torchrun kills the rest when one process leaves: wait for the writer
            raise SystemExit(128 + self.signal)
