"""--expose: before the pairs, the network learns sentences as mere strings, by restoring their masked words."""

import math
import random
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import data
import t5_load
import train_seq2seq
from data import EOS, Codec, Example, Row
from model import Model
from nanocogs import identity, plugins, probes, run_folder, runs
from nanocogs.cli import RANK, UserError, broadcast, gather, notice
from nanocogs.datasets.pairs import read_rows
from nanocogs.files import read_json, write_json
from nanocogs.parsers.word_level import SENTINELS
from nanocogs.settings import Settings

MASKED, DEV_ROWS, PER_CELL = 0.15, 128, 30
MASK = SENTINELS[-1]  # the frames' tags take the first ones


def _read(settings: Settings) -> list[Row]:
    """Only the sentences: any LFs in the file are left there."""
    given = read_rows(Path(str(settings.expose)), settings.job.format, bare=True)
    if not given:
        raise UserError(f"{settings.expose} has no sentences")
    return [Row(" ".join(data.words(row.sentence)), "", "") for row in given]


def checksum(settings: Settings) -> str:
    rows = plugins.rewritten(_read(settings), settings)
    return identity.blob_id("\n".join(row.sentence for row in rows).encode())


def take_rows(run: runs.Run, dataset: data.Dataset) -> list[Row]:
    """As Run.take_rows."""
    rows = _read(run.settings)
    if not run.facts.allow_overlap:
        data.refuse_overlap(dataset, {str(run.settings.expose): rows})
    run.note_trained_on(set(runs.sentence_hashes(row.sentence for row in rows)))
    return plugins.rewritten(rows, run.settings)


def train(model: Model, rows: list[Row], pairs: list[Row], codec: Codec, run: runs.Run) -> None:
    """The stage ends when exposure-pending.json becomes exposure.json. From then on, any checkpoint is of the pairs."""
    if len(codec.word(MASK)) != 1 or not codec.can_read(MASK):
        raise UserError(f"--expose needs T5's spare token {MASK}, which this tokenizer lacks")
    (mask,) = codec.word(MASK)

    def corrupt(example: Example, rng: random.Random) -> Example:
        """The target is still the whole sentence."""
        tokens = [mask if rng.random() < MASKED else token for token in example.source[:-1]]
        return Example([*tokens, EOS], example.target)

    if broadcast((run.folder / "exposure.json").exists() or (run.folder / "exposure-pending.json").exists()):
        model.load_state_dict(t5_load.read_tensors(run.folder / "exposure.safetensors"))  # a checkpoint may be trimmed
    else:
        examples = [Example(ids, ids) for ids in (codec.source(row.sentence) for row in rows)]
        rng = random.Random(0)
        dev = [corrupt(example, rng) for example in examples[:: len(examples) // DEV_ROWS + 1]]
        recipe = replace(run.settings.recipe, patience=0)
        if steps := run.settings.expose_steps:
            recipe = replace(recipe, epochs=steps, max_steps=steps, minutes=None)
        notice(f"first on {len(examples):,} sentences without LFs")
        run.stage = "exposure"
        state = train_seq2seq.train(model, examples, dev, recipe, run, corrupt)
        run.stage = None
        facts = {"sentences": len(rows), "steps": state.steps, "seconds": round(state.seconds, 1)}
        measured = {"loss": state.dev_loss, "surprisal": surprisal(model, pairs, rows, codec)}
        if RANK == 0:
            t5_load.write_tensors(run.folder / "exposure.safetensors", model.state_dict())
            write_json(run.folder / "exposure-pending.json", facts | measured)
        notice("then on the pairs")
    if RANK == 0 and (run.folder / "exposure-pending.json").exists():
        run_folder.discard(run.folder / run_folder.CHECKPOINT)
        (run.folder / "exposure-pending.json").replace(run.folder / "exposure.json")
    gather(None)  # no process may find the old checkpoint
    run.more["exposure"] = read_json(run.folder / "exposure.json")
    run.save()


def surprisal(model: Model, pairs: list[Row], exposed: list[Row], codec: Codec) -> dict[str, float]:
    """Mean bits at the paper's sites: of the masked word, given the rest of the source and the words before it."""
    items = []
    with suppress(UserError):  # other data than COGS's has no such sites
        lexicon = probes.lexicon_of(pairs, lambda word: len(codec.word(word)) == 1)
        items = probes.generate(lexicon, pairs + exposed, per_cell=PER_CELL)
    with_word = defaultdict(list)
    without_word = defaultdict(list)  # a label that is not scored is not fed either, so we take a difference
    for probe in (probe for probe in items if not probe.shift):
        before, after = (list(codec.encode(part.split())[:-1]) for part in probe.sentence.split(probes.MASK))
        source = [*before, *codec.word(MASK), *after, EOS]
        with_word[f"{probe.structure} {probe.depth}"].append(Example(source, before + codec.word(probe.target)))
        without_word[f"{probe.structure} {probe.depth}"].append(Example(source, before))

    def bits(examples: list[Example]) -> float:
        return train_seq2seq.mean_loss(model, examples) * data.count_labels(examples) / len(examples) / math.log(2)

    return {cell: round(bits(with_word[cell]) - bits(without_word[cell]), 4) for cell in with_word}
