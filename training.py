"""The one training loop, and its checkpoints.

All that is random in a step (its batch, masks and dropout) is seeded by the run's seed and the step's number. So a
checkpoint needs no generator's state, and a resumed run is bit for bit the run that was left alone.
"""

import argparse
import itertools
import json
import math
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

import data
import t5_load
from cli import RANK, WORLD, UserError, notice, write_text
from devices import autocast, gather, share
from model import PAD, Batch, Model
from run_folder import CHECKPOINT

IGNORE = -100  # a label that is not scored
LOG_EVERY, SAVE_SECONDS = 10, 240
DEV_CHECKS, DEV_GAP = 10, 20  # dev loss is measured at each tenth of the schedule, but this many steps apart or more


class Example(NamedTuple):
    source: Sequence[int]
    target: Sequence[int]

    @property
    def length(self) -> int:
        return max(len(self.source), len(self.target))


Corrupt = Callable[[Example, random.Random], Example]  # changes an example anew each time that it is drawn


@dataclass(frozen=True)
class Recipe:
    """AdamW without weight decay, clipping at 1, and a rate that falls linearly to 0 after its warm-up."""

    epochs: int
    lr: float
    batch_size: int
    warmup: float = 0.0  # as a share of the schedule
    dropout: float = 0.1
    like_lengths: bool = False  # whether a batch is drawn from examples of like length
    patience: int = 0  # stop after this many dev checks without a new best; 0 is never
    max_steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    position_lr: float | None = None  # a peak rate of their own for T5's tables of relative positions

    def with_flags(self, args: argparse.Namespace) -> "Recipe":
        return replace(self, **{f.name: v for f in fields(self) if (v := getattr(args, f.name, None)) is not None})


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


# ---------------------------------------------------------------- one update


def pad(rows: Sequence[Sequence[int]], value: int = PAD) -> Tensor:
    padded = np.full((len(rows), max(map(len, rows))), value, dtype=np.int64)
    for into, row in zip(padded, rows, strict=True):
        into[: len(row)] = row
    return torch.from_numpy(padded)


def collate(examples: Sequence[Example], device: torch.device) -> Batch:
    source, target = pad([e.source for e in examples]), pad([e.target for e in examples], IGNORE)
    tensors = source, target.clamp(min=PAD), (target != IGNORE).flatten().nonzero()[:, 0]
    if device.type == "cuda":  # from pinned memory, the copy does not make the host wait
        return Batch(*(tensor.pin_memory().to(device, non_blocking=True) for tensor in tensors))
    return Batch(*(tensor.to(device) for tensor in tensors))


def split(examples: Sequence[Example], model: Model, max_tokens: int | None) -> list[Batch]:
    """Cut a batch by length. That bounds memory, and spares the padding, which is most of a random batch."""
    device, width = model.embedding.weight.device, model.embedding.embedding_dim
    room = torch.cuda.get_device_properties(device).total_memory // 4096 if device.type == "cuda" else 2**22
    max_tokens = max_tokens or (2**19 if device.type == "cpu" else room) // width
    max_padding = max_tokens / 10 if device.type == "cpu" else math.inf  # about what one more pass costs
    groups = data.pieces([example.length for example in examples], max_tokens, max_padding)
    return [collate([examples[i] for i in group], device) for group in groups]


def count_labels(examples: Sequence[Example]) -> int:
    return max(1, sum(len(e.target) - e.target.count(IGNORE) for e in examples))


class Learner:
    """A model with its optimizer, joined under torchrun to its copies in the other processes."""

    def __init__(self, model: Model, max_tokens: int | None = None, position_gain: float = 1.0) -> None:
        self.model, self.max_tokens, self.device = model, max_tokens, model.embedding.weight.device
        self.joined = DistributedDataParallel(model, gradient_as_bucket_view=True) if WORLD > 1 else None
        by_gain: dict[float, list[Tensor]] = {}  # what the learning rate is multiplied by
        for name, parameter in model.named_parameters():
            by_gain.setdefault(position_gain if ".position." in name else 1.0, []).append(parameter)
        groups = [{"params": parameters, "gain": gain} for gain, parameters in by_gain.items()]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=0.0, fused=True)

    def backward(self, examples: list[Example]) -> Tensor:
        """Leave the gradient of the batch's mean loss a token. Return this process's part of that loss."""
        mine = share(sorted(examples, key=lambda example: example.length))
        weight = bool(mine) / count_labels(examples)  # a process without examples must still take part
        pieces = split(mine or examples[:1], self.model, self.max_tokens)
        total = torch.zeros((), device=self.device)
        for piece in pieces:
            with self.joined.no_sync() if self.joined and piece is not pieces[-1] else nullcontext():
                with autocast(self.device):
                    loss = (self.joined or self.model)(piece) * weight
                (loss * WORLD).backward()  # the processes' gradients are averaged, and we want their sum
            total += loss.detach()
        return total

    def update(self, examples: list[Example], lr: float) -> Tensor:
        """One step. Returns the loss, made NaN if the gradient was not finite; reading it makes the host wait."""
        self.model.train()
        loss = self.backward(examples)
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["gain"]
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss + 0 * norm


@torch.no_grad()
def mean_loss(model: Model, examples: list[Example], max_tokens: int | None = None) -> float:
    model.eval()
    with autocast(model.embedding.weight.device):
        total = sum(model(piece) for piece in split(share(examples), model, max_tokens))
    return sum(gather(float(total))) / count_labels(examples)


# ---------------------------------------------------------------- checkpoints


def save_checkpoint(path: Path, learner: Learner, best: dict[str, Tensor], state: State) -> None:
    """One safetensors file: it is replaced whole or not at all, and loading it runs no code."""
    tensors = {f"model/{name}": value for name, value in learner.model.state_dict().items()}
    tensors |= {f"best/{name}": value for name, value in best.items()}
    for i, moments in learner.optimizer.state_dict()["state"].items():
        tensors |= {f"{i}/{name}": value for name, value in moments.items()}
    if RANK == 0:
        t5_load.write_tensors(path, tensors, state=json.dumps(asdict(state)))


def load_checkpoint(path: Path, learner: Learner) -> tuple[dict[str, Tensor], State]:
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


# ---------------------------------------------------------------- the loop


@dataclass(frozen=True)
class Schedule:
    """It ends after so many steps or so many seconds, whichever comes first."""

    recipe: Recipe
    steps: int
    seconds: float

    @staticmethod
    def of(recipe: Recipe, examples: int) -> "Schedule":
        steps = recipe.epochs * math.ceil(examples / recipe.batch_size)
        return Schedule(recipe, min(steps, recipe.max_steps or steps), 60 * (recipe.minutes or math.inf))

    def progress(self, state: State, ahead: int = 0) -> float:
        return min(1.0, max((state.steps + ahead) / self.steps, state.seconds / self.seconds))

    def lr(self, state: State) -> float:
        warmup = self.recipe.warmup
        rising = self.progress(state, ahead=1) / warmup if warmup else 1.0
        return self.recipe.lr * min(rising, (1 - self.progress(state)) / (1 - warmup), 1.0)

    def left(self, state: State, pace: float) -> float:
        """In seconds, at `pace` seconds a step."""
        return max(0.0, min((self.steps - state.steps) * pace, self.seconds - state.seconds))

    def ended_by(self, state: State, pace: float) -> str:
        if state.steps == self.steps:
            return "max_steps" if self.steps == self.recipe.max_steps else "epochs"
        return "minutes" if state.seconds + pace > self.seconds else ""


def batches(examples: list[Example], recipe: Recipe, start: int, corrupt: Corrupt | None) -> Iterator[list[Example]]:
    """Each step's batch, from step `start` on. Taking one also seeds that step's dropout."""
    lengths, per_epoch = [example.length for example in examples], math.ceil(len(examples) / recipe.batch_size)
    for epoch in itertools.count(start // per_epoch):
        rng = random.Random(f"{recipe.seed} epoch {epoch}")
        drawn = data.batches(lengths, recipe.batch_size, rng, recipe.like_lengths)
        for step, indices in enumerate(drawn, epoch * per_epoch):
            if step >= start:
                rng = random.Random(f"{recipe.seed} step {step}")
                batch = [corrupt(examples[i], rng) if corrupt else examples[i] for i in indices]
                torch.manual_seed(rng.getrandbits(62) + RANK)
                yield batch


def keep_best(model: Model, dev_loss: float, best: dict[str, Tensor], state: State, patience: int) -> None:
    state.misses += 1
    if dev_loss < state.dev_loss:
        state.dev_loss, state.best_step, state.misses = dev_loss, state.steps, 0
        best.clear()  # first, so that two copies are never held
        best |= {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}
    elif state.misses == patience:
        state.stopped_by = "early stopping"


def train(
    model: Model,
    examples: list[Example],
    dev: list[Example],
    recipe: Recipe,
    folder: Path,
    args: argparse.Namespace,
    corrupt: Corrupt | None = None,
) -> State:
    """Leave `model` with the weights that did best on dev."""
    learner = Learner(model, args.max_tokens, (recipe.position_lr or recipe.lr) / recipe.lr)
    schedule = Schedule.of(recipe, len(examples))
    best, state = load_checkpoint(folder / CHECKPOINT, learner) if (folder / CHECKPOINT).exists() else ({}, State())
    resumed_at = saved_at = state.seconds
    started = time.monotonic() - state.seconds
    losses: list[Tensor] = []
    bar = tqdm(total=1.0, bar_format="{percentage:3.0f}%|{bar:20}| {desc}", disable=True if RANK else None)
    with bar, caught_signals() as caught, metrics_log(folder, state, args.tensorboard) as log:
        for done, batch in enumerate(batches(examples, recipe, state.steps, corrupt), 1):
            lr = schedule.lr(state)
            losses.append(learner.update(batch, lr))
            state.steps += 1
            state.examples_seen += len(batch)

            # Clocks and signals differ between processes, so agree on both before deciding anything by them.
            seconds, signals = zip(*gather((time.monotonic() - started, max(caught, default=0))), strict=True)
            state.seconds, signalled = max(seconds), max(signals)
            pace, tenth = (state.seconds - resumed_at) / done, int(schedule.progress(state) * DEV_CHECKS)
            state.stopped_by, left = schedule.ended_by(state, pace), schedule.left(state, pace)
            if done == 3 and left > 7200 and not recipe.minutes:
                notice(f"At this pace the run needs {duration(left)}. --minutes 30 fits it into half an hour.")
            check = state.stopped_by or (tenth > state.checked[1] and state.steps >= state.checked[0] + DEV_GAP)
            due = state.steps % args.save_every == 0 if args.save_every else state.seconds - saved_at > SAVE_SECONDS

            if check or due or signalled or state.steps % LOG_EVERY == 0 or done == 1:
                loss, losses = sum(gather(torch.stack(losses).mean().item())), []
                row = {"step": state.steps, "examples": state.examples_seen, "seconds": round(state.seconds, 1)}
                row |= {"lr": lr, "loss": loss}
                if check:
                    row["dev_loss"] = mean_loss(model, dev, args.max_tokens)
                if not math.isfinite(loss + row.get("dev_loss", 0)):
                    raise UserError(f"the loss is not finite by step {state.steps}; any checkpoint is kept: lower --lr")
                log(row)
            status = f"step {state.steps}, loss {loss:.4f}, {duration(left)} left"
            bar.set_description_str(status, refresh=False)
            bar.update(schedule.progress(state) - bar.n)

            if check:
                state.checked = state.steps, tenth
                keep_best(model, row["dev_loss"], best, state, recipe.patience)
                bar.clear()
                notice(f"{status}; dev loss {row['dev_loss']:.4g}")
            if state.stopped_by:
                break
            if due or signalled:
                save_checkpoint(folder / CHECKPOINT, learner, best, state)
                saved_at = state.seconds
            if signalled:
                notice(f"stopped and saved at step {state.steps}; repeat the command with --resume to go on")
                gather(None)  # torchrun kills the rest when one process leaves: wait for the writer
                raise SystemExit(128 + signalled)
    model.load_state_dict(best)
    return state


def duration(seconds: float) -> str:
    for size, unit in (86400, "days"), (3600, "h"), (60, "min"):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"
