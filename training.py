"""The one training loop. progress.py has its checkpoints and its log.

All that is random in a step (its batch, masks and dropout) is seeded by the run's seed and the step's number. So a
checkpoint needs no generator's state, and a resumed run is bit for bit the run that was left alone.
"""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

import data
import fast
from cli import RANK, WORLD, duration, moved, notice, settings
from devices import autocast, gather, share
from model import PAD, Batch
from progress import Journal, State, caught_signals, load_checkpoint
from run_folder import CHECKPOINT
from training_run import Options

IGNORE = -100  # a label that is not scored
DEV_CHECKS, DEV_GAP = 10, 20  # dev loss is measured at each tenth of the schedule, but this many steps apart or more
Model = Any  # a module with an `embedding`, which when called on a Batch gives its summed loss
__getattr__ = moved("training")


class Example(NamedTuple):
    source: Sequence[int]
    target: Sequence[int]

    @property
    def length(self) -> int:
        return max(len(self.source), len(self.target))


Corrupt = Callable[[Example, random.Random], Example]  # changes an example anew each time that it is drawn


@dataclass(frozen=True)
class Recipe:
    """AdamW, with a rate that falls linearly to 0 after its warm-up."""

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
    weight_decay: float = 0.0
    clip: float | None = 1.0  # the gradient's largest norm

    def with_flags(self, args: Options) -> "Recipe":
        return replace(self, **{f.name: v for f in fields(self) if (v := getattr(args, f.name, None)) is not None})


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

    def __init__(
        self,
        model: Model,
        max_tokens: int | None = None,
        position_gain: float = 1.0,
        precision: str | None = None,
        weight_decay: float = 0.0,
        clip: float | None = 1.0,
    ) -> None:
        self.model, self.max_tokens, self.device = model, max_tokens, model.embedding.weight.device
        self.precision, self.clip = precision, clip
        self.joined = DistributedDataParallel(model, gradient_as_bucket_view=True) if WORLD > 1 else None
        by_gain: dict[float, list[Tensor]] = {}  # what the learning rate is multiplied by
        for name, parameter in model.named_parameters():
            by_gain.setdefault(position_gain if ".position." in name else 1.0, []).append(parameter)
        groups = [{"params": parameters, "gain": gain} for gain, parameters in by_gain.items()]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True)

    def backward(self, examples: list[Example]) -> Tensor:
        """Leave the gradient of the batch's mean loss a token. Return this process's part of that loss."""
        mine = share(sorted(examples, key=lambda example: example.length))
        weight = bool(mine) / count_labels(examples)  # a process without examples must still take part
        pieces = split(mine or examples[:1], self.model, self.max_tokens)
        total = torch.zeros((), device=self.device)
        for piece in pieces:
            with self.joined.no_sync() if self.joined and piece is not pieces[-1] else nullcontext():
                with autocast(self.device, self.precision):
                    loss = (self.joined or self.model)(piece) * weight
                (loss * WORLD).backward()  # the processes' gradients are averaged, and we want their sum
            total += loss.detach()
        return total

    def update(self, examples: list[Example], lr: float) -> Tensor:
        """One step. Returns the loss, made NaN if the gradient was not finite; reading it makes the host wait."""
        self.model.train()
        round_once = self.precision == "bf16" and self.device.type == "cpu" and not self.joined
        with fast.rounded(self.model) if round_once else nullcontext():
            loss = self.backward(examples)
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip or math.inf)
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["gain"]
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss + 0 * norm


@torch.no_grad()
def mean_loss(
    model: Model, examples: list[Example], max_tokens: int | None = None, precision: str | None = None
) -> float:
    model.eval()
    with autocast(model.embedding.weight.device, precision):
        total = sum(model(piece) for piece in split(share(examples), model, max_tokens))
    return sum(gather(float(total))) / count_labels(examples)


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

    def check_due(self, state: State) -> bool:
        """Whether to measure dev loss now. If so, the state notes it."""
        (step, tenth), now = state.checked, int(self.progress(state) * DEV_CHECKS)
        due = bool(state.stopped_by) or (now > tenth and state.steps >= step + DEV_GAP)
        state.checked = (state.steps, now) if due else state.checked
        return due


class Clock:
    """Training time, over all the starts of a run."""

    def __init__(self, schedule: Schedule, state: State) -> None:
        self.schedule, self.state, self.zero = schedule, state, time.monotonic() - state.seconds
        self.first_step, self.first_second, self.left = state.steps, state.seconds, math.inf

    def tick(self, examples: int, caught: list[int]) -> int:
        """Count a step. Returns the signal that any process has caught, or 0."""
        state = self.state
        state.steps += 1
        state.examples_seen += examples
        # Clocks and signals differ between processes, so agree on both before deciding anything by them.
        seconds, signals = zip(*gather((time.monotonic() - self.zero, max(caught, default=0))), strict=True)
        state.seconds = max(seconds)
        pace = (state.seconds - self.first_second) / (state.steps - self.first_step)
        state.stopped_by, self.left = self.schedule.ended_by(state, pace), self.schedule.left(state, pace)
        if state.steps == self.first_step + 3 and self.left > 7200 and not self.schedule.recipe.minutes:
            notice(f"At this pace the run needs {duration(self.left)}. --minutes 30 fits it into half an hour.")
        return max(signals)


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
    args: Options,
    corrupt: Corrupt | None = None,
    precision: str | None = None,
    after_check: Callable[[State], None] = lambda state: None,
) -> State:
    """Leave `model` with the weights that did best on dev."""
    options, position_gain = settings(Options, args), (recipe.position_lr or recipe.lr) / recipe.lr
    learner = Learner(model, options.max_tokens, position_gain, precision, recipe.weight_decay, recipe.clip)
    schedule = Schedule.of(recipe, len(examples))
    best, state = load_checkpoint(folder / CHECKPOINT, learner) if (folder / CHECKPOINT).exists() else ({}, State())
    clock = Clock(schedule, state)
    with caught_signals() as caught, Journal.open(folder, state, options.save_every, options.tensorboard) as journal:
        for batch in batches(examples, recipe, state.steps, corrupt):
            lr = schedule.lr(state)
            loss = learner.update(batch, lr)
            signalled = clock.tick(len(batch), caught)
            dev_loss = mean_loss(model, dev, options.max_tokens, precision) if schedule.check_due(state) else None
            saving = bool(signalled) or journal.save_due()
            journal.log(lr, loss, dev_loss, saving)
            journal.show(schedule.progress(state), clock.left, dev_loss)
            if dev_loss is not None:
                keep_best(model, dev_loss, best, state, recipe.patience)
                after_check(state)
            if state.stopped_by:
                break
            if saving:
                journal.save(learner, best, signalled)
    model.load_state_dict(best)
    return state
