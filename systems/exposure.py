"""--expose: before the pairs, the network learns sentences as mere strings, by restoring their masked words."""

import math
import random
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import data
import probes
import training
from cli import RANK, UserError, gather, notice, read_json, write_json
from codec import Codec
from data import Dataset, Row
from run_folder import CHECKPOINT, EXPOSED
from systems import Spec
from t5_load import SENTINELS, read_tensors, write_tensors
from training import Example, Model, Recipe
from training_run import Options

FILE, WEIGHTS = "exposure.json", EXPOSED
MASKED, DEV_ROWS, PER_CELL = 0.15, 128, 30
MASK = SENTINELS[-1]  # the frames' tags take the first ones


def read(spec: Spec, dataset: Dataset, options: Options) -> list[Row]:
    """Only the sentences: any LFs in the file are left there."""
    if not spec.expose:
        return []
    rows = [Row(row.sentence, "", "") for row in data.read_rows(Path(spec.expose), dataset.format, bare=True)]
    rows = [row._replace(sentence=" ".join(data.words(row.sentence))) for row in rows]
    if not rows:
        raise UserError(f"{spec.expose} has no sentences")
    if not options.allow_overlap:
        data.refuse_overlap(dataset, rows, where=spec.expose)
    return data.with_nonce(rows) if spec.nonce else rows


def recipe_of(recipe: Recipe, spec: Spec) -> Recipe:
    if steps := spec.expose_steps:
        return replace(recipe, patience=0, epochs=steps, max_steps=steps, minutes=None)
    return replace(recipe, patience=0)


class Stage:
    def __init__(self, rows: list[Row], train: list[Row], codec: Codec, limit: int) -> None:
        self.rows, self.pairs, self.codec, self.mask = rows, train, codec, codec.id(MASK)
        self.examples = [Example(ids, ids) for ids in (codec.source(row.sentence) for row in rows)]
        for row in (row for row, example in zip(rows, self.examples, strict=True) if example.length > limit):
            raise UserError(f"the exposure sentence {row.sentence[:40]!r}... has more than {limit:,} tokens")

    def flags(self) -> dict[str, str]:
        return {"expose_checksum": data.blob_id("\n".join(row.sentence for row in self.rows).encode())}

    def corrupt(self, example: Example, rng: random.Random) -> Example:
        """The target is still the whole sentence."""
        *tokens, end = example.source
        return Example([*(self.mask if rng.random() < MASKED else token for token in tokens), end], example.target)

    def surprisal(self, model: Model) -> dict[str, float]:
        """Mean bits at the paper's sites: of the masked word, given the rest of the source and the words before it."""
        cells, items = defaultdict(list), []
        with suppress(UserError):  # other data than COGS's has no such sites
            lexicon = probes.lexicon_of(self.pairs, lambda word: len(self.codec.word(word)) == 1)
            items = probes.generate(lexicon, self.pairs + self.rows, per_cell=PER_CELL)
        for probe in (probe for probe in items if not probe.shift):
            before, after = (self.codec.source(part)[:-1] for part in probe.sentence.split(probes.MASK))
            source = [*before, self.mask, *after, self.examples[0].source[-1]]
            cells[f"{probe.structure} {probe.depth}"].append((source, list(before), self.codec.word(probe.target)))
        found = {}
        for name, cell in cells.items():  # a label that is not scored is not fed either, so take a difference
            sums = []
            for examples in [Example(s, a + b) for s, a, b in cell], [Example(s, a) for s, a, _ in cell]:
                sums.append(training.mean_loss(model, examples) * training.count_labels(examples))
            found[name] = round((sums[0] - sums[1]) / len(cell) / math.log(2), 4)
        return found

    def train(self, model: Model, recipe: Recipe, folder: Path, options: Options, precision: str) -> dict[str, Any]:
        """Returns what to record. The stage ends when that is renamed to FILE: then any checkpoint is of the pairs."""
        pending = folder / "exposure-pending.json"
        if gather((folder / FILE).exists() or pending.exists())[0]:
            model.load_state_dict(read_tensors(folder / WEIGHTS))  # a trimmed checkpoint lacks some of them
        else:
            rng = random.Random(0)
            dev = [self.corrupt(example, rng) for example in self.examples[:: len(self.examples) // DEV_ROWS + 1]]
            notice(f"first on {len(self.examples):,} sentences without LFs")
            options = replace(options, tensorboard=False)
            state = training.train(model, self.examples, dev, recipe, folder, options, self.corrupt, precision)
            record: dict[str, Any] = {"sentences": len(self.rows), "steps": state.steps}
            record |= {"seconds": round(state.seconds, 1), "loss": state.dev_loss, "surprisal": self.surprisal(model)}
            if RANK == 0:
                write_tensors(folder / WEIGHTS, model.state_dict())
                write_json(pending, record)
            notice("then on the pairs")
        if RANK == 0 and pending.exists():
            (folder / CHECKPOINT).unlink(missing_ok=True)
            pending.replace(folder / FILE)
        gather(None)  # no process may find the old checkpoint
        return read_json(folder / FILE)
