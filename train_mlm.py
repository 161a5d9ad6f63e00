"""Experiment 1: train BERT-tiny on COGS, and measure its surprisal at unfamiliar structures (Tables 1 to 3).

    python train_mlm.py                        the recipes paper, continued, converged and pretrained, side by side
    python train_mlm.py --recipe converged --seed 1
    python train_mlm.py --arch t5              a pretrained T5, untouched; likewise --arch gpt2, or any such --model
    python train_mlm.py --arch cbr             the cue-based retrieval model, which reads from left to right

A probe is a sentence with one word masked, and its surprisal is -log2 p(that word). The probes set a prepositional
phrase (PP) on the subject, which training lacks, against one on the object: "The cat [on] a mat saw the girl". Others
nest such phrases, or clauses (CPs), ever deeper. nanocogs/probes.py makes them.
"""

import argparse
import math
import random
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer

import data
import t5_load
from data import IGNORE, Example, Row
from model import Bert, BertConfig, Model, pad
from nanocogs import devices, hub, probes, published, runs
from nanocogs.cli import RANK, Argv, Flags, UserError, command, notice, number, refuse_flags
from nanocogs.files import Format, Record, read_json, write_json, write_text
from nanocogs.probes import MASK, Probe
from nanocogs.progress import State
from nanocogs.tables import Table, mean_interval, paired_test
from train_seq2seq import Recipe, add_training_flags, begin, mean_loss, train

RECIPES = {
    "paper": Recipe(epochs=3, lr=5e-5, batch_size=128),  # from random weights, as the paper states it
    "continued": Recipe(epochs=3, lr=5e-5, batch_size=128),  # the same, but from the pretrained weights
    "converged": Recipe(epochs=10, lr=2e-3, batch_size=128, warmup=0.04),  # from random ones, until dev loss levels off
    "pretrained": Recipe(epochs=0, lr=0, batch_size=0),  # the hub's weights, untouched
    "shifted": Recipe(epochs=20, lr=1e-3, batch_size=128, warmup=0.04),  # a control for unfamiliar positions
}
MAX_SHIFT = 48  # "shifted" moves each sentence right by up to this, so that no probe's mask is at a new position


class Task(NamedTuple):
    """A language model, and what it is trained and checked on."""

    meter: Any  # a Meter, or for another kind of model something like it
    examples: list[Example]
    dev: list[Example]
    dev_tokens: list[int]  # those that dev loss is of
    corrupt: Callable[[Example, random.Random], Example] | None = None


@command
def main(argv: Argv = None) -> None:
    args = parse_flags(argv)
    device = devices.start(args.device)

    # The data: only the sentences are trained on. Their logical forms serve to make the probes.
    dataset = data.find(args.data, "cogs", Format.of(vars(args)))
    rows, dev_rows = dataset.train_and_dev(bare=True)
    if not args.allow_overlap:
        data.refuse_overlap(dataset, {"train": rows, "dev": dev_rows}, bare=True)

    # The kind of model. The paper's is BERT.
    variants = {name: (RECIPES[name], {"recipe": name, "model": args.model}) for name in args.recipe}
    make_task: Callable[[Record, list[Row], list[Row]], Task] = masked_language_model
    if args.arch != "bert":
        from nanocogs.surprisal import architectures

        variants, make_task = architectures.choose(args, rows)

    measured = {}
    for name, (recipe, flags) in variants.items():
        recipe = replace(recipe.with_flags(args) if recipe.epochs else recipe, seed=args.seed)
        flags |= {"arch": args.arch, "per_cell": args.per_cell} | asdict(recipe)
        folder = Path("runs", f"mlm-{name}-{Path(dataset.name).name}-seed{args.seed}")
        if args.out:
            folder = args.out / name if len(variants) > 1 else args.out
        with runs.start(folder, "mlm", flags, dataset, args) as run:
            path = folder / "surprisal.json"
            if run.record["finished"] and read_json(path).get("source") == runs.source_hash():
                measured[name] = read_json(path, {"generated": {"cells": dict}})
                continue
            torch.manual_seed(args.seed)
            task = make_task(flags, rows, dev_rows)
            model = task.meter.model
            is_trained = recipe.epochs > 0  # or else it is only measured
            if run.record["finished"]:  # but our code has changed since, so measure its weights again
                if is_trained:
                    t5_load.fill(model, t5_load.read_weights(str(folder)), str(folder))
                model.to(device)
                measured[name] = measure(task, dataset, rows, args.per_cell, run.folder)
                continue

            # Train, measure and save.
            model.to(device)
            if is_trained:
                begin(run, model, task.examples, recipe, args)
                state = train(model, task.examples, task.dev, recipe, run, args, task.corrupt)
            else:
                state = State(dev_loss=mean_loss(model, task.dev, args.max_tokens))
            measured[name] = measure(task, dataset, rows, args.per_cell, run.folder)
            if RANK == 0 and (is_trained or args.arch == "bert"):
                t5_load.save(run.folder, model, task.meter.tokenizer)
            run.record |= {"vocabulary": vocabulary(rows) if is_trained else None, "revision": hub.revision(args.model)}
            run.finish(**state.facts(), **devices.describe(device))

    # Tables 1 to 3, beside the paper's if this is its data.
    theirs = published.SURPRISAL if dataset.benchmark == published.SURPRISAL_DATA else {}
    columns = {"as stated" if name == "paper" else name: surprisal for name, surprisal in measured.items()}
    notice("Each run's tables.txt has every probe that was measured.")
    if RANK == 0:
        for table in tables_1_to_3(columns, theirs, Path(dataset.name).name):
            print(table.text())
        print(conclusion(columns, theirs))


# ---------------------------------------------------------------- BERT, and its task


def masked_language_model(flags: Record, rows: list[Row], dev_rows: list[Row]) -> Task:
    meter = Meter(build_bert(flags), t5_load.load_tokenizer(flags["model"]))
    config = meter.model.config
    limit = config.max_position_embeddings - config.max_shift

    def encode(row: Row) -> Example:
        """The sentence's tokens, between [CLS] and [SEP]. It has no target until it is masked."""
        tokens = [meter.start, *meter.pieces(row.sentence), meter.end]
        if len(tokens) > limit:
            raise UserError(f"{row.sentence[:40]!r}... is longer than the {limit} tokens that the model has room for")
        return Example(tokens, ())

    # A training sentence is masked anew each time that it is drawn, and dev once, alike for every run.
    corrupt = masker(meter.mask, config.vocab_size)
    rng = random.Random(0)
    dev = [corrupt(encode(row), rng) for row in dev_rows]
    dev_tokens = [token for example in dev for token in example.target if token != IGNORE]
    return Task(meter, [encode(row) for row in rows], dev, dev_tokens, corrupt)


def build_bert(flags: Record) -> Bert:
    """The pretrained BERT of --model, or one of its shape with random weights."""
    dropout = {"hidden_dropout_prob": flags["dropout"], "attention_probs_dropout_prob": flags["dropout"]}
    if flags["recipe"] in ("pretrained", "continued"):
        return t5_load.load_bert(flags["model"], **dropout)
    config: BertConfig = t5_load.bert_config(flags["model"], **dropout)
    model = Bert(replace(config, max_shift=MAX_SHIFT if flags["recipe"] == "shifted" else 0))
    if flags["recipe"] == "shifted":  # sinusoidal positions: from random ones, it would hardly learn what is adjacent
        positions, width = model.position.weight.shape
        frequencies = 100 ** -torch.linspace(0, 1, width // 2)  # from 1 down to 1/100, in quarter turns a position
        angles = torch.arange(positions)[:, None] * frequencies * math.pi / 2  # (positions, width / 2)
        waves = torch.cat([angles.sin(), angles.cos()], 1)
        model.position.weight.data = 0.012 * waves  # a little smaller than the word embeddings, whose std is 0.02
    return model


def masker(mask: int, vocab_size: int) -> Callable[[Example, random.Random], Example]:
    """BERT's task: predict 15% of the tokens, of which 80% are masked, 10% replaced at random and 10% left."""

    def corrupt(example: Example, rng: random.Random) -> Example:
        source = list(example.source)
        target = [IGNORE] * len(source)
        for i in range(1, len(source) - 1):  # never [CLS] or [SEP]
            if rng.random() < 0.15:
                target[i] = source[i]
                draw = rng.random()
                if draw < 0.8:
                    source[i] = mask
                elif draw < 0.9:
                    source[i] = rng.randrange(1, vocab_size)
        return Example(source, target)

    return corrupt


# ---------------------------------------------------------------- surprisal


class Query(NamedTuple):
    """One forward pass: how likely is it that the token at `site` is one of the `answers`?"""

    ids: list[int]
    site: int
    answers: list[int]
    shift: int


@torch.inference_mode()
def surprisal_of(model: Model, queries: Sequence[Query], max_tokens: int = 4096) -> list[float]:
    """In bits. A batch has sentences of one length."""
    device = model.embedding.weight.device
    model.eval()
    bits = [0.0] * len(queries)
    for group in data.by_length([len(query.ids) for query in queries], max_tokens, max_padding=0):
        batch = [queries[i] for i in group]
        ids = pad([query.ids for query in batch]).to(device)  # (B, S)
        shifts = torch.tensor([[query.shift] for query in batch], device=device)  # (B, 1)
        places = torch.tensor([row * ids.shape[1] + query.site for row, query in enumerate(batch)], device=device)
        log_p = model.logits(model.encode(ids, shifts, places)).log_softmax(-1).cpu()  # (B, V), at the masks
        for i, row in zip(group, log_p, strict=True):
            bits[i] = max(0.0, -row[queries[i].answers].logsumexp(0).item() / math.log(2))
    return bits


class Meter:
    """Measures a BERT's surprisal at probes."""

    masked = True  # it sees both sides of the word
    takes_shift = True  # it has position numbers, which can be raised

    def __init__(self, model: Bert, tokenizer: Tokenizer) -> None:
        self.model = model
        self.tokenizer = tokenizer
        ids = tokenizer.get_vocab()
        if not ids.keys() >= {"[CLS]", "[SEP]", MASK} or ids.get("[PAD]") != data.PAD:
            raise UserError("the tokenizer needs [CLS], [SEP], [MASK], and [PAD] as token 0")
        self.start, self.end, self.mask = ids["[CLS]"], ids["[SEP]"], ids[MASK]
        self.codec = data.Codec(tokenizer)

    def pieces(self, text: str) -> list[int]:
        return [token for word in text.split() for token in self.codec.word(word)]

    def target(self, probe: Probe) -> list[int]:
        return self.pieces(probe.target)

    def queries(self, probe: Probe) -> list[Query]:
        before, after = map(self.pieces, probe.sentence.split(MASK))
        queries = self.in_turn([before, self.target(probe), after], probe.shift)
        if len(queries[0].ids) + probe.shift > self.model.config.max_position_embeddings:
            raise UserError(f"{probe.sentence[:40]!r}... takes more positions than the model has")
        return queries

    def in_turn(self, gap: list[list[int]], shift: int = 0) -> list[Query]:
        """One for each token of the masked word: it is given those before it, and those after it stay masked."""
        before, word, after = gap
        queries = []
        for i, token in enumerate(word):
            ids = [self.start, *before, *word[:i], *[self.mask] * (len(word) - i), *after, self.end]
            queries.append(Query(ids, 1 + len(before) + i, [token], shift))
        return queries

    def word(self, items: Sequence[Probe]) -> list[float]:
        """The surprisal of each probe's target."""
        asked = [self.queries(probe) for probe in items]
        bits = iter(surprisal_of(self.model, [query for queries in asked for query in queries]))
        return [sum(next(bits) for _ in queries) for queries in asked]  # a word's is the sum over its tokens

    def any_of(self, items: Sequence[Probe], words: Sequence[str]) -> list[float]:
        """The surprisal that each mask is one of these one-token words."""
        answers = [self.pieces(word)[0] for word in words]
        return surprisal_of(self.model, [self.queries(probe)[0]._replace(answers=answers) for probe in items])


def measure(task: Task, dataset: data.Dataset, rows: list[Row], per_cell: int, folder: Path) -> Record:
    """Write a run's surprisal.json and tables.txt. A cell is the probes of one structure at one depth, as in:

    result["generated"]["cells"]["cp"]["4"] == {"n": 100, "unigram": 5.1, "word": [mean, half of its 95% interval]}
    """
    meter = task.meter
    counts = Counter(token for row in rows for token in meter.pieces(as_normally_written(row.sentence)))
    size = meter.model.config.vocab_size
    total = counts.total() + size  # each token's count is raised by one

    def unigram(tokens: list[int]) -> float:
        """A baseline: their surprisal under a mere count of training's tokens."""
        return sum(math.log2(total / (counts[token] + 1)) for token in tokens)

    prepositions = sorted({word for row in rows for word in probes.prepositions(row.lf)}) if meter.masked else []
    usual, added = generated_probes(meter, rows, per_cell)
    result: Record = {"unit": "bits", "source": runs.source_hash(), "prepositions": prepositions}
    result |= {"uniform": math.log2(size), "unigram": unigram(task.dev_tokens) / max(1, len(task.dev_tokens))}
    result["added"] = sorted({(probe.structure, probe.depth) for probe in added})
    for source, items in ("held_out", probes.held_out(dataset, per_cell)), ("generated", usual + added):
        cells = defaultdict(list)
        for probe in items:
            if meter.takes_shift or not probe.shift:
                cells[probe.structure, probe.depth].append(probe)
        result[source] = {"cells": defaultdict(dict), "pairs": {}}
        bits = {}
        for (structure, depth), cell in sorted(cells.items()):
            bits[structure, depth] = meter.word(cell)
            baseline = unigram([token for probe in cell for token in meter.target(probe)]) / len(cell)
            entry = {"n": len(cell), "unigram": round(baseline, 4), "word": rounded_interval(bits[structure, depth])}
            if prepositions and "pp" in structure:
                entry["any"] = rounded_interval(meter.any_of(cell, prepositions))
            result[source]["cells"][structure][str(depth)] = entry
        for subject, other in probes.PAIRS.items():
            if source == "generated" and (subject, 1) in bits:  # held-out sentences do not come in pairs
                gaps = [a - b for a, b in zip(bits[subject, 1], bits[other, 1], strict=True)]
                result[source]["pairs"][subject] = {"gap": mean_interval(gaps), "p": paired_test(gaps)}
    if RANK == 0:
        write_json(folder / "surprisal.json", result)
        write_text(folder / "tables.txt", all_cells(result))
    return result


def generated_probes(meter: Any, rows: list[Row], per_cell: int) -> tuple[list[Probe], list[Probe]]:
    """Ours, and those that you have added. A BERT's have only words of one token, so a word's place is its position."""
    usual: list[Probe] = []
    added: list[Probe] = []
    try:
        lexicon = probes.lexicon_of(rows, lambda word: not meter.takes_shift or len(meter.pieces(word)) == 1)
        usual += probes.generate(lexicon, rows, per_cell=per_cell)
        for name in probes.FAMILIES:
            family = probes.family(name, lexicon, rows, per_cell=per_cell)
            if name == "controls":
                usual += family
            else:
                added += family
    except UserError as error:
        notice(f"{error}; so some probes are left out", once=True)
    if {word.lower() for probe in probes.PAPERS_PAIR for word in probe.whole.split()} <= set(vocabulary(rows)):
        usual += probes.PAPERS_PAIR
    return usual, added


def rounded_interval(values: list[float]) -> list[float]:
    return [round(x, 4) for x in mean_interval(values)]


def as_normally_written(sentence: str) -> str:
    """COGS sets its full stop apart, which surprises a pretrained model. BERT gets the same tokens either way."""
    return re.sub(r" (?=[.,?!](?: |$))", "", sentence)


def vocabulary(rows: list[Row]) -> list[str]:
    return sorted({word.lower() for row in rows for word in data.words(row.sentence)})


# ---------------------------------------------------------------- Tables 1 to 3

Cell = tuple[str, int]  # the structure and the depth of some probes
TABLES = {  # each row's label, and its cell
    "Table 1. Surprisal at the preposition": {
        "object PP": ("object_pp", 1),
        "subject PP": ("subject_pp", 1),
        "subject PP, at the object's position": ("embedded_subject_pp", 1),
    },
    "Table 2. Surprisal at the last `that`": {f"CP depth {depth}": ("cp", depth) for depth in (1, 2, 3, 4, 12)},
    "Table 3. Surprisal at the last preposition": {f"PP depth {d}": ("pp", d) for d in (1, 2, 3, 4, 5, 6, 12)},
}


def bits_at(surprisal: Record, cell: Cell) -> list[float]:
    """A cell's mean and the half-width of its interval, or nothing if it was not measured."""
    structure, depth = cell
    return surprisal["generated"]["cells"].get(structure, {}).get(str(depth), {}).get("word", [])


def with_interval(mean: float, half: float) -> str:
    return f"{mean:.2f} ± {half:.2f}" if half else f"{mean:.2f}"  # a lone probe has none


def tables_1_to_3(columns: dict[str, Record], theirs: dict[Cell, float], data_name: str) -> list[Table]:
    """A column for each run, after one for the paper's figures, `theirs`, if there are any."""
    note = "Bits, mean ± 95% interval over probes. "
    note += "The paper states no unit." if theirs else f"{data_name} is not the paper's data, COGS."
    header = ["", "published", *columns] if theirs else ["", *columns]
    added = {f"{name} {depth}": (name, depth) for name, depth in next(iter(columns.values()))["added"]}
    tables = []
    for title, cells in (TABLES | {"Your own probes": added}).items():
        rows = []
        for label, cell in cells.items():
            ours = [bits_at(surprisal, cell) for surprisal in columns.values()]
            labels = [label, str(theirs.get(cell, ""))] if theirs else [label]
            if all(ours):
                rows.append(labels + [with_interval(*bits) for bits in ours])
        if rows:
            tables.append(Table(title, header, rows, note))
    return tables


def conclusion(columns: dict[str, Record], theirs: dict[Cell, float]) -> str:
    if not all(bits_at(surprisal, ("pp", 1)) for surprisal in columns.values()):
        return "This data gives no probes for Tables 1 to 3."

    def rises(low: Cell, high: Cell) -> dict[str, float]:
        return {name: bits_at(run, high)[0] - bits_at(run, low)[0] for name, run in columns.items()}

    def listed(low: Cell, high: Cell) -> str:
        ours = ", ".join(f"{bits:+.1f} ({name})" for name, bits in rises(low, high).items())
        return f"{ours}, where the paper has {theirs[high] - theirs[low]:+.1f}" if theirs else ours

    on_object, on_subject = ("object_pp", 1), ("subject_pp", 1)
    lines = [f"Moving a PP from the object to the subject changes its bits by {listed(on_object, on_subject)}."]
    name, gap = max(rises(on_object, on_subject).items(), key=lambda item: item[1])
    if gap >= 0.5:
        left = rises(on_object, ("embedded_subject_pp", 1))[name]
        cause = "most of it comes from the word's position" if left < gap / 2 else "position does not explain it"
        lines.append(
            f"Of the largest gap, {gap:.1f} ({name}), {left:.1f} is left at the object's position, so {cause}."
        )
    cps, pps = listed(("cp", 1), ("cp", 4)), listed(("pp", 1), ("pp", 6))
    lines.append(f"From CP depth 1 to 4 they change by {cps}; and from PP depth 1 to 6 by {pps}.")
    return textwrap.fill(" ".join(lines), width=110)


def all_cells(surprisal: Record) -> str:
    """A run's tables.txt, with the controls."""
    tables = []
    note = "Bits, mean ± 95% interval. The unigram is a count of training's tokens."
    for source, title in ("generated", "Generated probes"), ("held_out", "The data set's own held-out sentences"):
        rows = []
        for structure, by_depth in surprisal[source]["cells"].items():
            for depth, cell in by_depth.items():
                bits = [with_interval(*cell[key]) for key in ("word", "any") if key in cell]
                rows.append([structure, depth, str(cell["n"]), f"{cell['unigram']:.2f}", *bits])
        tables.append(Table(title, ["probe", "depth", "n", "unigram", "the word", "any preposition"], rows, note))
    pairs = surprisal["generated"]["pairs"]
    rows = [[name, probes.PAIRS[name], with_interval(*pair["gap"]), f"{pair['p']:.2g}"] for name, pair in pairs.items()]
    tables.append(Table("Pairs with the same words", ["probe", "minus", "bits", "p, by flipping signs"], rows, left=2))
    return "\n".join(table.text() for table in tables if table.rows)


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    add = flags.add_argument
    add("--recipe", action="extend", nargs="+", choices=RECIPES, help="may be several; --out is then the parent")
    add("--arch", choices=("bert", "t5", "gpt2", "cbr"), default="bert", help="the kind of model (bert)")
    add("--model", metavar="HUB_NAME_OR_DIR", help="the BERT to start from or to copy, or the model to probe")
    add("--per-cell", type=number(int, 1), default=probes.PER_CELL, help=f"probes of each kind ({probes.PER_CELL})")
    add("--attention", choices=("learnt", "uniform", "none"), help="for cbr: uniform and none are ablations (learnt)")
    add("--alpha", type=number(float, 0), help="for cbr: the weight of the supertag loss (1, or 0 without LFs)")
    add_training_flags(flags, "cogs")
    args = flags.parse_args(argv)
    if args.arch != "cbr":
        refuse_flags(args, "--attention --alpha", "is for --arch cbr")
    if args.arch in ("t5", "gpt2") or args.recipe == ["pretrained"]:
        refuse_flags(
            args, "--epochs --lr --batch-size --dropout --max-steps --minutes", "is for a model that is trained"
        )
    args.seed = args.seed or 0
    if args.arch == "bert":
        args.model = args.model or t5_load.BERT_TINY
    if args.arch == "bert" and not args.recipe:
        args.recipe = ["paper", "continued", "converged", "pretrained"]
    args.recipe = args.recipe or []
    return args


if __name__ == "__main__":
    main()
