"""What goes on around the training loop: a run's start and end, its checkpoints, its log and bar, and Ctrl-C."""

import importlib.util
import json
import math
import os
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor
from tqdm import tqdm

import t5_load
from data import Example
from model import Model
from nanocogs import devices, hub, run_folder
from nanocogs.cli import RANK, UserError, again, broadcast, duration, gather, is_out_of_memory, notice
from nanocogs.files import write_text
from nanocogs.runs import Run

LOG_EVERY = 10  # steps
SAVE_SECONDS = 240


@dataclass
class State:
    """How far a run has come."""

    steps: int = 0
    examples_seen: int = 0
    seconds: float = 0.0
    dev_loss: float = math.inf  # of the weights that are kept
    badness: float = math.inf  # likewise. It is what they were chosen by: unless you change that, their dev loss
    best_step: int = 0
    misses: int = 0  # dev checks since the best
    checked: tuple[int, int] = (0, 0)  # the step, and the tenth of the schedule, of the last dev check
    stopped_by: str = ""
    log: list[dict[str, float]] = field(default_factory=list)

    def note(self, run: Run) -> None:
        """In the run's record."""
        run.facts = replace(run.facts, steps=self.steps, examples_seen=self.examples_seen)
        run.facts.seconds = round(self.seconds, 1)
        if math.isfinite(self.dev_loss):  # or it has not been measured yet
            run.facts = replace(run.facts, dev_loss=self.dev_loss, best_step=self.best_step, stopped_by=self.stopped_by)


def begin(run: Run, model: Model, tokenizer: Tokenizer, examples: list[Example]) -> None:
    """Choose the precision, save all that evaluate.py needs beside the weights, and say what lies ahead."""
    recipe = run.settings.recipe
    job = run.settings.job
    device = model.embedding.weight.device
    kept = None if run.is_new else run.facts.precision
    precision = broadcast(devices.choose_precision(device, job.precision, kept)) if recipe.epochs else "fp32"
    if kept not in (None, precision):
        notice(f"it was trained in {kept} so far, and goes on in {precision}")
        _change_precision(run, precision, run.facts.steps)
    run.facts = replace(run.facts, **devices.Machine(device, precision).describe())
    run.facts.revision = hub.revision(run.settings.model)
    if RANK == 0 and _has_own_model(run):
        t5_load.save_config(run.folder, model, tokenizer)
    if not recipe.epochs:
        return

    run.facts.planned_steps = recipe.steps(len(examples))
    if run.is_new:
        run.facts.full_steps = replace(job.usual, batch_size=recipe.batch_size).steps(len(examples))
    run.save()
    if recipe.title == "small":
        numbers = f"{recipe.epochs} epochs, batches of {recipe.batch_size}, lr {recipe.lr}"
        notice(f"a small set, so not the paper's recipe: {numbers}")
    parameters = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    size = f"{parameters:,} parameters on {len(examples):,} rows of {run.facts.data['name']}"
    notice(
        f"training {size}, for at most {run.facts.planned_steps:,} steps on {device} in {precision}, into {run.home}"
    )


def finish(run: Run, model: Model, state: State) -> None:
    """Save the weights, and call the run finished."""
    if RANK == 0 and _has_own_model(run):
        t5_load.save_weights(run.folder / t5_load.WEIGHTS, model)
    state.note(run)
    run.finish()


def _change_precision(run: Run, precision: str, step: int) -> None:
    run.facts.earlier_precisions.append({"precision": run.facts.precision, "until_step": step})
    run.facts.precision = precision


def _has_own_model(run: Run) -> bool:
    """One that is only measured is not copied, unless it is a BERT."""
    return run.settings.recipe.epochs > 0 or run.settings.arch == "bert"


class Monitor(ExitStack):
    """Around the loop: keeps the time, the log, the checkpoint and the user up to date, and notes Ctrl-C and SIGTERM.

    `state` and `best` are the checkpoint's, if the run has one. The model, optimizer and scaler are then too.
    """

    def __init__(self, run: Run, model: Model, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> None:
        super().__init__()
        self.run = run
        self.job = run.settings.job
        self.model = model
        self.optimizer = optimizer
        self.scaler = scaler
        self.state = State()
        self.best: dict[str, Tensor] = {}  # the weights that are kept
        if self.job.tensorboard and not importlib.util.find_spec("tensorboard"):
            raise UserError("--tensorboard needs the tensorboard package: pip install tensorboard")
        if broadcast((run.folder / run_folder.CHECKPOINT).exists()):
            self._load_checkpoint()
        if RANK == 0:  # rows from after the checkpoint are dropped, as their steps come again
            write_text(run.folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in self.state.log))

        self.saved_at = self.state.seconds
        self.zero = time.monotonic() - self.state.seconds
        self.first_step = self.state.steps + 1
        self.next_line = self.state.seconds + 10  # when a log file, which has no bar, hears from us next
        self.losses: list[Tensor] = []  # since the last row of the log
        self.board: Any = None
        self.rows_on_board = len(self.state.log)
        layout = "{percentage:3.0f}%|{bar:10}| {desc}"
        self.bar = self.enter_context(tqdm(total=1.0, bar_format=layout, miniters=0, disable=True if RANK else None))
        self.caught = 0  # a signal that this process has caught
        self.interrupts = 0
        for code in signal.SIGINT, signal.SIGTERM:
            self.callback(signal.signal, code, signal.signal(code, self._catch))

    def __exit__(self, *exception: Any) -> None:
        error = exception[1]
        self._update_board(is_last=not error)
        super().__exit__(*exception)
        if error and is_out_of_memory(error):
            fewer = max(1, devices.micro_batch_limits(self.model, self.job.max_tokens)[0] // 2)
            raise UserError(f"out of memory; try again with: {self._again('--max-tokens', fewer)}")
        if self.caught and not error:  # it came after the last step's check
            signal.raise_signal(self.caught)

    def _again(self, *flags: object) -> str:
        """Until a run under --overwrite has weights, --resume would take up the old one."""
        return again(*flags, "--overwrite" if self.run.is_staged else "--resume")

    def _catch(self, code: int, _: object) -> None:
        self.interrupts += code == signal.SIGINT
        if self.interrupts > 2:  # Colab's Stop, and torchrun, pass one on as two
            raise KeyboardInterrupt
        if RANK == 0 and not self.caught:  # `print` is not safe in a signal handler
            os.write(2, b"\nending this step to save it, which can take a minute; Ctrl-C twice more stops at once\n")
        self.caught = code

    def seconds(self) -> float:
        """Of training so far. Processes differ in their clocks, and agree here."""
        return max(gather(time.monotonic() - self.zero))

    def falls_back_to_fp32(self, loss: Tensor) -> bool:
        """If the forward pass has overflowed, or if the backward pass does even with no scaling, change to fp32."""
        if self.run.facts.precision != "fp16" or all(gather(bool(loss.isfinite()) and self.scaler.get_scale() >= 1)):
            return False
        self.bar.clear()
        notice(f"the model overflows in fp16, so from step {self.state.steps + 1} training goes on in fp32")
        _change_precision(self.run, "fp32", self.state.steps)
        return True

    def keep_weights(self) -> None:
        """A copy of the model's present ones, as the best so far."""
        self.best.clear()  # first, so that two copies are never held
        self.best |= {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}

    def end_step(self, loss: Tensor, lr: float, progress: float, dev_loss: float | None) -> None:
        """Log it, and save what is due, once its loss is known to be finite. After a signal, exit."""
        state = self.state
        self.losses.append(loss)
        caught = max(gather(self.caught))
        is_time = state.seconds - self.saved_at > SAVE_SECONDS
        if self.job.save_every:
            is_time = state.steps % self.job.save_every == 0
        is_logged = state.steps % LOG_EVERY == 0 or state.steps == self.first_step or dev_loss is not None
        if is_logged or is_time or caught:
            self._write_row(lr, dev_loss)
        self._show(loss, progress, dev_loss)

        if dev_loss is not None and self.job.snapshots:
            self._save_weights("snapshot")
        if caught or (is_time and not state.stopped_by):
            self._save_checkpoint()
        self._update_board()
        if caught:
            notice(f"stopped and saved at step {state.steps}. To go on:", self._again())
            gather(None)  # torchrun kills the rest when one process leaves: wait for the writer
            raise SystemExit(128 + caught)

    def _show(self, loss: Tensor, progress: float, dev_loss: float | None) -> None:
        """Reading a loss makes the host wait for a GPU, so there most steps show nothing."""
        state = self.state
        is_line_due = state.seconds > self.next_line
        if self.losses and not (loss.is_cpu or is_line_due):
            return
        left = state.seconds / progress - state.seconds
        status = f"step {state.steps}, loss {sum(gather(loss.item())):.4f} nats a token, {duration(left)} left"
        self.bar.set_description_str(status, refresh=False)
        self.bar.update(progress - self.bar.n)
        if is_line_due:
            self.next_line = state.seconds + min(state.seconds, 300)
        if dev_loss is not None:
            self.bar.clear()
            notice(f"{status}; dev loss {dev_loss:.4g}")
        elif is_line_due and self.bar.disable:
            notice(status)

    def _write_row(self, lr: float, dev_loss: float | None) -> None:
        """Its loss is the mean since the last row."""
        state = self.state
        loss = sum(gather(torch.stack(self.losses).mean().item()))
        self.losses = []
        if not math.isfinite(loss + (dev_loss or 0)):
            self.run.more["diverged"] = True
            self.run.save()
            lower = self._again("--lr", f"{self.run.settings.recipe.lr / 3:.2g}")
            raise UserError(f"the loss is not finite by step {state.steps}; go on at a lower rate, as with: {lower}")
        row = {"step": state.steps, "examples": state.examples_seen, "seconds": round(state.seconds, 1)}
        row |= {"lr": lr, "loss": loss}
        if dev_loss is not None:
            row["dev_loss"] = dev_loss
        state.log.append(row)
        if RANK == 0:
            with open(self.run.folder / "metrics.jsonl", "a") as file:
                file.write(json.dumps(row) + "\n")

    def _update_board(self, is_last: bool = False) -> None:
        """TensorBoard's file cannot move while it is open, so a run under --overwrite waits until it has moved in."""
        run = self.run
        if not self.job.tensorboard or RANK != 0 or run.stage or (run.is_staged and not is_last):
            return
        if not self.board:
            from torch.utils.tensorboard import SummaryWriter

            self.board = self.enter_context(SummaryWriter(run.folder / "tensorboard", purge_step=self.first_step))
        for row in self.state.log[self.rows_on_board :]:
            for name in row.keys() & {"lr", "loss", "dev_loss"}:
                self.board.add_scalar(name, row[name], row["step"])
        self.rows_on_board = len(self.state.log)

    def _save_weights(self, kind: str) -> None:
        """The model alone, for evaluate.py."""
        if RANK == 0 and self.run.settings.kind == "parser" and not self.run.stage:
            t5_load.save_weights(self.run.folder / f"{kind}-{self.state.steps}.safetensors", self.model)

    def _save_checkpoint(self) -> None:
        """One safetensors file, so loading it runs no code."""
        run = self.run
        state = self.state
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        for i, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"{i}/{name}": value for name, value in moments.items()}
        if RANK == 0:
            metadata = {"state": json.dumps(asdict(state)), "scaler": json.dumps(self.scaler.state_dict())}
            t5_load.write_tensors(run.folder / run_folder.NEXT_CHECKPOINT, tensors, **metadata)
            run_folder.promote_checkpoint(run.folder)
        self._save_weights("unfinished")
        state.note(run)
        run.save()
        self.saved_at = state.seconds
        for step, path in run_folder.by_step(run.folder, "unfinished").items():  # last: see parsing.steady
            if RANK == 0 and step != state.steps:
                with suppress(PermissionError):  # on Windows, while evaluate.py reads it
                    run_folder.discard(path)

    def _load_checkpoint(self) -> None:
        path = self.run.folder / run_folder.CHECKPOINT
        groups: dict[str, dict[str, Tensor]] = {"best": {}}
        for key, tensor in t5_load.read_tensors(path).items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor.clone()  # or the mapped file could not be replaced
        try:
            with safe_open(path, "pt") as file:
                state = json.loads(file.metadata()["state"])
                scaler = json.loads(file.metadata().get("scaler", "{}"))
            if scaler:
                self.scaler.load_state_dict(scaler)
            self.state = State(**{"badness": state["dev_loss"]} | state)
            self.model.load_state_dict(groups.pop("model"))
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"{path} is not a checkpoint of this model") from error
        self.best = groups.pop("best")
        moments = {int(i): group for i, group in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        notice(f"resuming at step {self.state.steps}")
