"""Experiment 1: train BERT-tiny on COGS, and measure its surprisal at unfamiliar structures (Tables 1 to 3).

    python train_mlm.py                        the recipes paper, continued, converged and pretrained, side by side
    python train_mlm.py --recipe converged --seed 1
    python train_mlm.py --arch t5              a pretrained T5, untouched; likewise --arch gpt2, or any such --model
    python train_mlm.py --arch cbr             the cue-based retrieval model, which reads from left to right

A probe is a sentence with one word masked, and its surprisal is -log2 p(that word). Training has prepositional phrases
(PPs) only on objects, and nests them, or clauses (CPs), only two deep. nanocogs/probes.py makes 100 of each kind:

    object PP     The girl saw the cat [on] a mat .
    subject PP    The cat [on] a mat saw the girl .
    control       Emma said that the cat [on] a mat saw the girl .    on a subject, but word 6, as on the object
    CP depth 2    Emma said that Liam hoped [that] the cat slept .
    PP depth 2    Emma saw a cake on a table [in] a room .
"""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer

import data
import t5_load
from data import IGNORE, Dataset, Example, Row
from model import Bert, BertConfig, Model, pad
from nanocogs import cells, devices, fast, identity, plugins, probes, progress, published, run_folder, runs
from nanocogs.cells import Bits, Cell, Gap, Measured, Surprisal
from nanocogs.cli import Argv, Flags, UserError, command, counted, notice, number, refuse, say
from nanocogs.probes import MASK, Probe
from nanocogs.runs import Run
from nanocogs.settings import Recipe, Settings
from nanocogs.tables import Table, paired_test
from train_seq2seq import add_training_flags, mean_loss, train

RECIPES = {
    "paper": Recipe(epochs=3, lr=5e-5, batch_size=128),  # from random weights, as the paper states it
    "continued": Recipe(epochs=3, lr=5e-5, batch_size=128, from_pretrained=True),
    "converged": Recipe(epochs=10, lr=2e-3, batch_size=128, warmup=0.04),  # from random ones, until dev loss levels off
    "pretrained": Recipe(epochs=0, from_pretrained=True),  # untouched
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
    all_settings = parse_flags(argv)  # one for each recipe
    device = devices.start(all_settings[0].job.device)
    dataset = runs.find_data(all_settings, default="cogs")
    columns: list[Column] = []
    for settings in all_settings:
        with runs.start(settings, dataset) as run:  # a new run, or the one to resume
            columns.append(Column(run, train_and_probe(run, dataset, device), number=len(columns) + 1))

    theirs = published.SURPRISAL if dataset.benchmark == published.SURPRISAL_DATA else {}
    for table in tables_1_to_3(columns, theirs):
        say(table.text())
    say(cells.legend([(c.heading(), c.run, c.surprisal) for c in columns], is_papers_data=bool(theirs)))
    say(conclusion(columns))


def train_and_probe(run: Run, dataset: Dataset, device: torch.device) -> Surprisal:
    recipe = run.settings.recipe
    rows, dev_rows = run.take_rows(dataset)  # only their sentences are trained on. The LFs serve to make the probes
    torch.manual_seed(recipe.seed)
    task = plugins.task(run.settings, default=masked_language_model)(run.settings, rows, dev_rows)
    model = fast.accelerate(task.meter.model)
    if run.finished:  # it is only shown again; or measured again, if the code has changed
        if recipe.epochs:
            t5_load.fill(model, t5_load.read_weights(str(run.folder)), str(run.folder))
        model.to(device)
        return cells.stored(run, model) or cells.store(run, measure(task, dataset, rows, run.settings.per_cell))

    progress.begin(run, model.to(device), task.meter.tokenizer, task.examples)
    if recipe.epochs:
        run.facts.vocabulary = vocabulary(rows)
        state = train(model, task.examples, task.dev, recipe, run, task.corrupt)
    else:  # pretrained, and only measured
        state = progress.State(dev_loss=mean_loss(model, task.dev, run.settings.job.max_tokens))
    surprisal = cells.store(run, measure(task, dataset, rows, run.settings.per_cell))
    progress.finish(run, model, state)
    return surprisal


# ---------------------------------------------------------------- BERT, and its task


def masked_language_model(settings: Settings, rows: list[Row], dev_rows: list[Row]) -> Task:
    meter = Meter(build_bert(settings), t5_load.load_tokenizer(settings.model))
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


def build_bert(settings: Settings) -> Bert:
    """The pretrained BERT of --model, or one of its shape with random weights."""
    recipe = settings.recipe
    dropout = {"hidden_dropout_prob": recipe.dropout, "attention_probs_dropout_prob": recipe.dropout}
    if recipe.from_pretrained:
        return t5_load.load_bert(settings.model, **dropout)
    config: BertConfig = t5_load.bert_config(settings.model, **dropout)
    model = Bert(replace(config, max_shift=MAX_SHIFT if recipe.title == "shifted" else 0))
    if recipe.title == "shifted":  # sinusoidal positions: from random ones, it would hardly learn what is adjacent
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


def measure(task: Task, dataset: Dataset, rows: list[Row], per_cell: int) -> Surprisal:
    """A cell is the probes of one structure at one depth. Tables 1 to 3 are the means of `bits`, cell by cell."""
    meter = task.meter
    ours, users = generated_probes(meter, rows, per_cell)
    generated = by_cell(ours + users, meter.takes_shift)
    bits = {cell: meter.word(its_probes) for cell, its_probes in generated.items()}

    # The rest is controls, for the run's tables.txt. First, the gaps between probes that have the same words.
    pairs = {}
    for subject, other in probes.PAIRS.items():
        if (subject, 1) in bits:
            gaps = [a - b for a, b in zip(bits[subject, 1], bits[other, 1], strict=True)]
            pairs[subject] = Gap(Bits.of(gaps), paired_test(gaps))

    # Then a mere count of training's tokens; any preposition in the place of the given one; and COGS's own sentences.
    counts = Counter(token for row in rows for token in meter.pieces(as_normally_written(row.sentence)))
    size = meter.model.config.vocab_size
    total = counts.total() + size  # each token's count is raised by one
    prepositions = sorted({word for row in rows for word in probes.prepositions(row.lf)}) if meter.masked else []
    held_out = by_cell(probes.held_out(dataset, per_cell), meter.takes_shift)

    def bits_by_count(tokens: list[int]) -> float:
        return sum(math.log2(total / (counts[token] + 1)) for token in tokens)

    def with_controls(its_probes: list[Probe], its_bits: list[float]) -> Measured:
        unigram = bits_by_count([token for probe in its_probes for token in meter.target(probe)]) / len(its_probes)
        is_pp = prepositions and "pp" in its_probes[0].structure
        any_preposition = Bits.of(meter.any_of(its_probes, prepositions)) if is_pp else None
        return Measured(len(its_probes), round(unigram, 4), Bits.of(its_bits), any_preposition)

    return Surprisal(
        generated={cell: with_controls(generated[cell], bits[cell]) for cell in generated},
        held_out={cell: with_controls(held_out[cell], meter.word(held_out[cell])) for cell in held_out},
        pairs=pairs,
        added=list(by_cell(users, meter.takes_shift)),
        prepositions=prepositions,
        uniform=math.log2(size),
        unigram=bits_by_count(task.dev_tokens) / max(1, len(task.dev_tokens)),
        weights=identity.of_weights(meter.model),
    )


def by_cell(items: list[Probe], with_shifted: bool) -> dict[Cell, list[Probe]]:
    found = defaultdict(list)
    for probe in items:
        if with_shifted or not probe.shift:
            found[probe.structure, probe.depth].append(probe)
    return dict(sorted(found.items()))


def generated_probes(meter: Any, rows: list[Row], per_cell: int) -> tuple[list[Probe], list[Probe]]:
    """Ours, and those of any family that you have added. Those of Tables 1 to 3 are all there, or none is."""

    def is_usable(word: str) -> bool:
        """Where a model numbers its positions, as BERT does, a word must be one token, so that its place is known."""
        return len(meter.pieces(word)) == 1 if meter.takes_shift else True

    usual: list[Probe] = []
    added: list[Probe] = []
    try:
        lexicon = probes.lexicon_of(rows, is_usable)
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


def as_normally_written(sentence: str) -> str:
    """Without the space before COGS's full stop. That matters to the tokens of T5 and GPT-2, and not to BERT's."""
    return re.sub(r" (?=[.,?!](?: |$))", "", sentence)


def vocabulary(rows: list[Row]) -> list[str]:
    return sorted({word.lower() for row in rows for word in data.words(row.sentence)})


# ---------------------------------------------------------------- Tables 1 to 3

OBJECT_PP = "object_pp", 1
SUBJECT_PP = "subject_pp", 1
CONTROL = "embedded_subject_pp", 1
TABLES = {  # each row's label, and its cell
    "Table 1. Surprisal at the preposition": {"object PP": OBJECT_PP, "subject PP": SUBJECT_PP, "control": CONTROL},
    "Table 2. Surprisal at the last `that`": {f"CP depth {depth}": ("cp", depth) for depth in (1, 2, 3, 4, 12)},
    "Table 3. Surprisal at the last preposition": {f"PP depth {d}": ("pp", d) for d in (1, 2, 3, 4, 5, 6, 12)},
}


QUESTIONS = {  # the paper answers each with yes. Each is about the rise from one cell to another
    "Is a PP more surprising on a subject than on an object?": (OBJECT_PP, SUBJECT_PP),
    "Is a CP more surprising at depth 4 than at depth 1?": (("cp", 1), ("cp", 4)),
    "Is a PP more surprising at depth 6 than at depth 1?": (("pp", 1), ("pp", 6)),
}


class Column(NamedTuple):
    run: Run
    surprisal: Surprisal
    number: int

    def bits(self, cell: Cell) -> Bits:
        return self.surprisal.generated[cell].word

    def rise(self, low: Cell, high: Cell) -> float:
        return self.bits(high).mean - self.bits(low).mean

    def clearly_rises(self, low: Cell, high: Cell) -> bool:
        """By half a bit or more, and by more than the two intervals."""
        return self.rise(low, high) >= max(0.5, self.bits(low).half + self.bits(high).half)

    def heading(self) -> str:
        """A recipe that flags have changed does not get its name."""
        settings = self.run.settings
        if self.run.facts.changes:
            return f"{counted(self.run.facts.steps, 'step')} ({self.number})"
        if settings.arch != "bert":
            return settings.model.rpartition("/")[2] or settings.arch
        return "as stated" if settings.recipe.title == "paper" else str(settings.recipe.title)


def tables_1_to_3(columns: list[Column], theirs: dict[Cell, float]) -> list[Table]:
    """A column for each run, after one for the paper's figures, `theirs`, if there are any."""
    header = ["", *(["published"] if theirs else []), *(column.heading() for column in columns)]
    added = {f"{name}, depth {depth}": (name, depth) for name, depth in columns[0].surprisal.added}
    tables = []
    for title, labelled in (TABLES | {"Your own probes": added}).items():
        rows = []
        for label, cell in labelled.items():
            if all(cell in column.surprisal.generated for column in columns):
                labels = [label, str(theirs.get(cell, ""))] if theirs else [label]
                rows.append(labels + [str(column.bits(cell)) for column in columns])
        if rows:
            tables.append(Table(title, header, rows))
    return tables


def conclusion(columns: list[Column]) -> str:
    """What the tables say."""
    if OBJECT_PP not in columns[0].surprisal.generated:
        return "This data gives no probes for Tables 1 to 3."
    if any(column.run.facts.changes for column in columns):
        return "Flags have changed the recipes, so these tables do not test the paper's claims."
    lines = []
    for question, (low, high) in QUESTIONS.items():
        yes = [column for column in columns if column.clearly_rises(low, high)]
        answers = {"Yes": yes, "Not clearly": [column for column in columns if column not in yes]}
        if high == SUBJECT_PP:
            by_position = [column for column in yes if column.rise(low, CONTROL) < column.rise(low, high) / 2]
            answers["By the control, most of that rise comes from the word's position"] = by_position
        lines.append(f"{question} The paper says yes.")
        for answer, which in answers.items():
            if which:
                lines.append(f"  {answer}: {', '.join(column.heading() for column in which)}.")
    return "\n".join(lines)


# ---------------------------------------------------------------- flags


def parse_flags(argv: Argv) -> list[Settings]:
    flags = Flags(__doc__)
    add = flags.add_argument
    add("--recipe", action="extend", nargs="+", choices=RECIPES, help="may be several; --out is then the parent")
    add("--model", metavar="HUB_NAME_OR_DIR", help="the BERT to start from or to copy, or the model to probe")
    add("--per-cell", type=number(int, 1), help=f"probes of each kind ({probes.PER_CELL})")
    add_training_flags(flags, "cogs")
    plugins.add_language_model_flags(flags)
    given = flags.given(argv)

    titles = list(dict.fromkeys(given.pop("recipe", [])))
    if titles == ["pretrained"] or given.get("arch") in ("t5", "gpt2"):
        refuse(given, "--epochs --lr --batch-size --dropout --max-steps --minutes", "is for a model that is trained")
    if other := plugins.other_language_model(given, titles):
        return [other]

    def bert(title: str) -> Settings:
        defaults = {"kind": "mlm", "arch": "bert", "model": t5_load.BERT_TINY, "stem": f"mlm-{title}"}
        return Settings.of(given | {"title": title}, **defaults).with_recipe(RECIPES[title])

    if not titles and "resume" in given and "out" in given and run_folder.has_weights(given["out"]):
        return [Settings.of(given, kind="mlm")]  # that one run, whatever its recipe
    titles = titles or ["paper", "continued", "converged", "pretrained"]
    return [bert(title).within(title) if len(titles) > 1 else bert(title) for title in titles]


if __name__ == "__main__":
    main()
