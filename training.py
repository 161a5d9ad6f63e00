"""The one training loop. progress.py has its schedule, its checkpoints and its log.

All that is random in a step (its batch, masks and dropout) is seeded by the run's seed and the step's number. So a
checkpoint needs no generator's state, and a resumed run is bit for bit the run that was left alone, unless --minutes
ties its schedule to the clock.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

import data
import fast
from cli import RANK, WORLD, gather, moved, settings
from codec import Example
from devices import autocast, share
from model import PAD, Batch
from progress import DEV_GAP, Clock, Journal, Schedule, caught_signals, load_checkpoint
from run_folder import CHECKPOINT
from training_run import Options, Recipe, State

IGNORE = -100  # a label that is not scored
Model = Any  # a module with an `embedding`, which when called on a Batch gives its summed loss
Corrupt = Callable[[Example, random.Random], Example]  # changes an example anew each time that it is drawn
__getattr__ = moved("training")  # keeps old imports working: see released.py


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
    save_weights: Callable[[Path, Model], None] | None = None,
) -> State:
    """Train `model` in place, from the checkpoint in `folder` if there is one. It ends with its best or last weights.

    `corrupt` masks each example as it is drawn (BERT). `after_check` is called after each measurement of dev loss.
    `save_weights` writes the weights along the way, so that evaluate.py can score an unfinished run.
    """
    options = settings(Options, args)
    position_gain = (recipe.position_lr or recipe.lr) / recipe.lr  # 1, unless positions have a rate of their own
    learner = Learner(model, options.max_tokens, position_gain, precision, recipe.weight_decay, recipe.clip)
    best: dict[str, Tensor] = {}
    state = State()
    if (folder / CHECKPOINT).exists():
        best, state = load_checkpoint(folder / CHECKPOINT, learner)
    schedule = Schedule.of(recipe, len(examples))
    clock = Clock(schedule, state)

    with caught_signals() as caught, Journal.open(folder, state, options.save_every, options.tensorboard) as journal:
        learner.show_pass = journal.show_pass
        for batch in batches(examples, recipe, state.steps, corrupt):  # endless: state.stopped_by ends the loop
            lr = schedule.lr(state)
            loss = learner.update(batch, lr)  # forward, backward and step

            # Count the step in `state`, and set state.stopped_by if the schedule is over.
            signalled = clock.tick(len(batch), caught)  # the number of a caught Ctrl-C or SIGTERM, or 0

            dev_loss = None
            if schedule.check_due(state, DEV_GAP):  # at each tenth of the schedule, and at its end
                dev_loss = mean_loss(model, dev, options.max_tokens, precision)
            saving = bool(signalled) or journal.save_due()
            journal.log(lr, loss, dev_loss, saving)
            journal.show(schedule.progress(state), clock.left, dev_loss)

            if dev_loss is not None:
                keep_best(model, dev_loss, best, state, recipe.patience)
                if save_weights and options.snapshots and RANK == 0:
                    save_weights(folder / f"snapshot-{state.steps}.safetensors", model)
                after_check(state)
            if state.stopped_by:
                break
            if saving:
                journal.save(learner, best, signalled, save_weights)  # a checkpoint; after a signal, this exits
    if recipe.keep == "best":
        model.load_state_dict(best)
    else:
        state.dev_loss, state.best_step = state.log[-1]["dev_loss"], state.steps
    return state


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
        self.model = model
        self.device = model.embedding.weight.device
        self.max_tokens = max_tokens
        self.precision = precision
        self.clip = clip
        self.show_pass: Callable[[int, int], None] = lambda number, passes: None
        self.joined = DistributedDataParallel(model, gradient_as_bucket_view=True) if WORLD > 1 else None
        by_gain: dict[float, list[Tensor]] = {}  # parameter groups, by their multiple of the learning rate
        for name, parameter in model.named_parameters():
            gain = position_gain if ".position." in name else 1.0
            by_gain.setdefault(gain, []).append(parameter)
        groups = [{"params": parameters, "gain": gain} for gain, parameters in by_gain.items()]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True)

    def update(self, examples: list[Example], lr: float) -> Tensor:
        """One step. Returns the mean loss a token, in nats; reading it makes the host wait for a GPU."""
        model = self.joined or self.model
        model.train()
        total = torch.zeros((), device=self.device)
        # For speed on a CPU, the weights are cast to bf16 once a step, and not in each micro-batch.
        round_once = self.precision == "bf16" and self.device.type == "cpu" and not self.joined
        with fast.rounded(model) if round_once else nullcontext():
            for batch, weight in self._passes(examples):  # gradient accumulation
                with autocast(self.device, self.precision):  # AMP: products in bf16, weights in fp32
                    loss = model(batch) * weight
                (loss * WORLD).backward()  # the processes' gradients are averaged, and we want their sum
                total += loss.detach()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), self.clip or math.inf)
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["gain"]
        self.optimizer.step()
        self.optimizer.zero_grad()
        return total + 0 * norm  # 0 * inf is NaN, so a bad gradient shows in the loss, which the log checks

    def backward(self, examples: list[Example]) -> Tensor:
        """For a look at the gradient: as `update`, but with no step."""
        total = torch.zeros((), device=self.device)
        for batch, weight in self._passes(examples):
            with autocast(self.device, self.precision):
                loss = (self.joined or self.model)(batch) * weight
            (loss * WORLD).backward()
            total += loss.detach()
        return total

    def _passes(self, examples: list[Example]) -> Iterator[tuple[Batch, float]]:
        """This process's micro-batches of a step. Each comes with 1 / the step's labels, to make its loss a mean."""
        mine = share(sorted(examples, key=lambda example: example.length))
        weight = 1 / count_labels(examples) if mine else 0.0  # a process without examples must still take part
        parts = split(mine or examples[:1], self.model, self.max_tokens)
        for number, part in enumerate(parts, 1):
            self.show_pass(number, len(parts))
            # The processes average their gradients only after the last micro-batch.
            with self.joined.no_sync() if self.joined and number < len(parts) else nullcontext():
                yield part, weight


@torch.no_grad()
def mean_loss(
    model: Model, examples: list[Example], max_tokens: int | None = None, precision: str | None = None
) -> float:
    """In nats a token, without dropout."""
    model.eval()
    with autocast(model.embedding.weight.device, precision):
        total = sum(model(batch) for batch in split(share(examples), model, max_tokens))
    return sum(gather(float(total))) / count_labels(examples)


def keep_best(model: Model, dev_loss: float, best: dict[str, Tensor], state: State, patience: int) -> None:
    """Early stopping: copy the weights into `best` at a new lowest dev loss, and stop after `patience` without one."""
    state.misses += 1
    if dev_loss < state.dev_loss:
        state.dev_loss = dev_loss
        state.best_step = state.steps
        state.misses = 0
        best.clear()  # first, so that two copies are never held
        best |= {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}
    elif state.misses == patience:
        state.stopped_by = "early stopping"


# ---------------------------------------------------------------- from examples to tensors


def batches(examples: list[Example], recipe: Recipe, start: int, corrupt: Corrupt | None) -> Iterator[list[Example]]:
    """Each step's batch, from step `start` on. Taking one also seeds that step's dropout."""
    lengths = [example.length for example in examples]
    per_epoch = math.ceil(len(examples) / recipe.batch_size)
    for epoch in itertools.count(start // per_epoch):
        rng = random.Random(f"{recipe.seed} epoch {epoch}")
        drawn = data.batches(lengths, recipe.batch_size, rng, recipe.like_lengths)
        for step, indices in enumerate(drawn, epoch * per_epoch):
            if step >= start:
                rng = random.Random(f"{recipe.seed} step {step}")
                batch = [corrupt(examples[i], rng) if corrupt else examples[i] for i in indices]
                torch.manual_seed(rng.getrandbits(62) + RANK)
                yield batch


def split(examples: Sequence[Example], model: Model, max_tokens: int | None) -> list[Batch]:
    """Cut a batch into micro-batches of like length, to bound memory and to save padding."""
    device = model.embedding.weight.device
    activations = 2**19 if device.type == "cpu" else 2**22  # in one layer of one pass
    if device.type == "cuda":
        activations = torch.cuda.get_device_properties(device).total_memory // 4096
    max_tokens = max_tokens or activations // model.embedding.embedding_dim
    max_padding = max_tokens / 10 if device.type == "cpu" else math.inf  # about what one more pass costs
    groups = data.pieces([example.length for example in examples], max_tokens, max_padding)
    return [collate([examples[i] for i in group], device) for group in groups]


def collate(examples: Sequence[Example], device: torch.device) -> Batch:
    source = pad([example.source for example in examples])  # (B, S)
    target = pad([example.target for example in examples], IGNORE)  # (B, T)
    scored = (target != IGNORE).flatten().nonzero()[:, 0]
    tensors = source, target.clamp(min=PAD), scored
    if device.type == "cuda":  # from pinned memory, the copy does not make the host wait
        return Batch(*(tensor.pin_memory().to(device, non_blocking=True) for tensor in tensors))
    return Batch(*(tensor.to(device) for tensor in tensors))


def pad(rows: Sequence[Sequence[int]], value: int = PAD) -> Tensor:
    padded = np.full((len(rows), max(map(len, rows))), value, dtype=np.int64)
    for into, row in zip(padded, rows, strict=True):
        into[: len(row)] = row
    return torch.from_numpy(padded)


def count_labels(examples: Sequence[Example]) -> int:
    return max(1, sum(len(example.target) - example.target.count(IGNORE) for example in examples))
