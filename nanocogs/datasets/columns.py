"""The one rule for which column of a user's table has which role. See docs/data.md.

1. A column holds text, numbers, or a few labels.
2. The sentence, gold and prediction are text. (joining.py knows a column of gold's sentences, whatever its name.)
3. Names decide which text has which role, and then order does.
4. Numbers or labels take such a role only under a sure name, or where no text is left for it.
5. Where the table has another reading, we ask. (pairs.py and joining.py also check the rows that come of it.)
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from nanocogs.datasets.reader import ID, NAMES, Table, are_names

# Names, as `reader.plain` spells them: in small letters, and without a final s.
OWN, SURE, LIKELY, VAGUE, UNNAMED = range(5)  # how well a name fits a role; OWN is the role's own name
CODE = "query|sql|sparql|program|(semantic )?parse|mr|action"  # vague names of gold, if it is formal
CALLED = {
    "sentence": {
        SURE: "input sentence|src|stimulu",
        LIKELY: "question|utterance|nl|(input|source) text",
        VAGUE: "input|source|text",
    },
    "gold": {
        SURE: "gold lf|lf|logical form|target|tgt|trg|reference|expected|ground truth",
        LIKELY: "gt|y true|actual.*|(gold|true|target|reference|expected) .+|label|answer",
        VAGUE: "output",
    },
    "prediction": {
        SURE: "pred|predicted( lf)?|logical form predicted|hypothesi|filtered resp",
        LIKELY: r"(.* )?(predict|pred\b|hyp|generated|decoded).*|model (output|answer|response)",
    },
    "category": {SURE: "|".join(NAMES["category"]), VAGUE: "label"},
    "index": {SURE: r"|i|n|unnamed: 0|qid|(\w+ )?(index|idx|id|row|line)"},
    "good": {SURE: "(sentence )?(good|grammatical|acceptable)( sentence)?"},
    "bad": {SURE: "(sentence )?(bad|ungrammatical|unacceptable)( sentence)?"},
    "target": {SURE: "(target|critical) word|word|continuation"},
}
CONTEXTS = "instruction|context|prefix|preamble|schema|passage"  # what a sentence may need beside it
INPUTS = f"{CONTEXTS}|input|prompt"
REPLIES = "output|answer"  # gold in one file, and a model's reply in the next
REMARKS = r"(.* )?(comment|note|remark|explanation|reasoning|rationale|error|url|id|toks?( .*)?)"

# Cells.
NUMBER = re.compile(r"(?i)^(?:tensor|true|false|nan|inf|[-+\d.,:/e%\s\[\]()])+$")  # or a date, or a list of numbers
FORMAL = re.compile(r"\w\(|\( |\([^(]*\(|[{=]|\[\w+:|^[A-Z_]{2,} .*\b[A-Z_]{2,}\b|^select .* from ")  # an LF, or code
TOKEN_IDS = re.compile(r"^\[\d")
SCORE = re.compile(r"^-?\d*[.,]\d")
FULL_SENTENCE = re.compile(r"\s\S*[.?!]$|。$")
SEVERAL_WORDS = re.compile(r"\s|[\u0e00-\u0e7f\u3000-\u9fff]{5}")  # Thai, Chinese and Japanese have no spaces
PHRASE = re.compile(r"[^\W\d]{2} [^\W\d]")

Columns = dict[str, int]  # role -> its place in a row
Named = dict[str, int | None]  # what is settled already. None gives a role no column


@dataclass(frozen=True)
class Job:
    """What a command wants of a table."""

    roles: Sequence[str]
    needed: Sequence[str]
    also: Collection[str] = ()  # further sure names of the sentence
    keys: Collection[str] = ()  # columns that other flags name, which get no role
    gold_elsewhere: bool = False  # so that any gold in the table is of no account


# ---------------------------------------------------------------- 1. what a column holds


def kind(table: Table, place: int) -> str:
    """Text, numbers or labels. Ids and empty cells count as numbers, and single words as labels."""
    cells = list(filter(None, table.sample(place)))
    if all(map(NUMBER.match, cells)) or holds_ids(table, place):
        return "numbers"
    if is_formal(table, place):
        return "text"
    if len(set(cells)) == 1 and len(cells) > 2:
        return "labels"
    if table.is_called(place, INPUTS):  # a few instructions may repeat
        return "text"
    if repeats(table, place) or not table.holds(place, SEVERAL_WORDS, share=0.1):
        return "labels"
    return "text"


def repeats(table: Table, place: int) -> bool:
    """Whether a column has a few short values, over and over."""
    cells = list(filter(None, table.sample(place)))
    values = set(cells)
    are_few = len(values) <= min(len(cells) / 2, 3 * len(cells) ** 0.5)
    return are_few and all(len(value.split()) <= 5 and not FULL_SENTENCE.search(value) for value in values)


def is_formal(table: Table, place: int) -> bool:
    return table.holds(place, FORMAL, share=0.2)


def holds_ids(table: Table, place: int) -> bool:
    return table.holds(place, ID, share=0.9)


def counts_rows(table: Table, place: int) -> bool:
    numbers = sorted(map(row_number, table.column(place)))
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def row_number(cell: str) -> int:
    """The last number in a cell such as 2, H-2 or row_2; or -1."""
    found = re.search(r"(?<!\d)(\d{1,18})\D*$", cell[-80:].removesuffix(".0"))
    return int(found[1]) if found else -1


def likeness(table: Table, a: int, b: int) -> float:
    """The share of their words that two columns have in common, in the mean row."""
    rows = [[set(re.findall(r"\w+", cell)) for cell in row] for row in zip(*map(table.sample, (a, b)), strict=True)]
    return sum(len(one & other) / max(1, len(one | other)) for one, other in rows) / len(rows)


# ---------------------------------------------------------------- what a column is called


def rank(table: Table, job: Job, role: str, place: int) -> int:
    """How well a column's name fits a role, from OWN to UNNAMED."""
    if table.is_called(place, role):
        return OWN
    if role == "sentence" and table.name(place) in job.also:
        return SURE
    if role == "gold" and table.is_called(place, CODE) and is_formal(table, place):
        return VAGUE
    return min((fit for fit, names in CALLED[role].items() if table.is_called(place, names)), default=UNNAMED)


def called(table: Table, job: Job, role: str, places: Collection[int]) -> list[int]:
    """Those of the places that have a name for this role. The outermost in JSON come first, and then the surest."""
    fitting = [place for place in places if rank(table, job, role, place) < UNNAMED]
    return sorted(fitting, key=lambda place: (table.depth(place), rank(table, job, role, place)))


class Reading:
    """The rule, applied to one table: its `columns` by role, and any `doubt` to ask about."""

    def __init__(self, table: Table, job: Job, named: Named) -> None:
        self.table = table
        self.job = job
        self.named = named
        self.columns = {role: place for role, place in named.items() if place is not None}
        self.open = [role for role in job.roles if role not in named and role != "index"]  # those without a column
        taken = {*map(table.find, job.keys), *self.columns.values()}
        self.free = {place: kind(table, place) for place in range(table.width) if place not in taken}
        if table.header:
            self.by_name()
            self.by_order()
            self.by_weak_name()
            self.output_as_prediction()
        elif not set(job.needed) <= set(named):  # or else --columns has said all
            self.by_usual_layout()
            self.by_order()
            self.by_what_is_left()
        self.doubt = next(self.doubts(), "")

    def take(self, role: str, places: Sequence[int]) -> None:
        """Give a role the first of these columns that is free, unless it has one."""
        for place in places:
            if role in self.open and place in self.free:
                self.columns[role] = place
                self.open.remove(role)
                del self.free[place]

    def called(self, role: str) -> list[int]:
        return called(self.table, self.job, role, self.free)

    def rank(self, role: str, place: int) -> int:
        return rank(self.table, self.job, role, place)

    def is_formal(self, role: str) -> bool:
        return role in self.columns and is_formal(self.table, self.columns[role])

    # ------------------------------------------------------------ 2. the sentence, gold and prediction are text

    def texts(self) -> list[int]:
        """The columns of text that have no role yet. Remarks do not count, nor do columns that are nearly empty."""
        table = self.table
        places = [i for i in self.free if self.free[i] == "text" and not table.is_called(i, REMARKS)]
        places = [i for i in places if table.sample(i).count("") < 0.95 * len(table.sample(i))]
        return sorted(places, key=table.depth)

    def outputs(self) -> list[int]:
        """Those of them that are not named as a model's input."""
        return [i for i in self.texts() if not self.table.is_called(i, INPUTS) and self.rank("sentence", i) == UNNAMED]

    # ------------------------------------------------------------ 3. names decide, and then order

    def by_name(self) -> None:
        for role in self.open.copy():
            self.take(role, [i for i in self.called(role) if self.may_take(role, i)])

    def by_order(self) -> None:
        """Sentence, gold, prediction. A role that is not needed gets a column only if there is text enough."""
        lacking = [role for role in self.job.needed if role in self.open]
        if "sentence" in lacking or len(self.texts()) > len(lacking):
            inputs = sorted(set(self.texts()) - set(self.outputs()))
            self.take("sentence", inputs or self.texts())
        # Under a header, gold beside a prediction needs a name, or it might be a second system's output.
        if "prediction" not in self.job.roles or (not self.table.header and len(self.outputs()) > 1):
            self.take("gold", self.outputs())
        self.take("prediction", self.outputs())

    # ------------------------------------------------------------ 4. numbers and labels

    def may_take(self, role: str, place: int) -> bool:
        """Whether a column's name gives it a role, ahead of any text without such a name."""
        table = self.table
        is_sure = self.rank(role, place) <= SURE
        if role == "category":
            return is_sure
        if kind(table, place) == "text":
            return True
        if role == "sentence":  # single words may be, but numbers or a few labels only say where a row is from
            return is_sure and kind(table, place) == "labels" and not repeats(table, place)
        return (is_sure or table.is_called(place, REPLIES)) and not table.holds(place, TOKEN_IDS)

    def by_weak_name(self) -> None:
        """No text is left for the open roles. But gold and the prediction are alike: beside LFs, neither is labels."""
        table = self.table
        if self.is_formal("gold") or self.is_formal("prediction"):
            self.take("sentence", [i for i in self.called("sentence") if not table.holds(i, TOKEN_IDS)])
            self.take("category", [i for i in self.called("category") if all(table.column(i))])
        else:
            for role in "sentence", "gold", "prediction":
                self.take(role, self.called(role))
        if table.width == 1:
            self.take(self.job.needed[0], [0])

    def output_as_prediction(self) -> None:
        """If nothing else is the prediction, an `output` is, even if it had been taken for gold."""
        self.take("prediction", [i for i in self.free if self.table.is_called(i, REPLIES)])
        for role, names in ("gold", f"{REPLIES}|{CODE}"), ("sentence", "text"):
            is_found = role in self.columns and role not in self.named
            if "prediction" in self.open and is_found and self.table.is_called(self.columns[role], names):
                self.columns["prediction"] = self.columns.pop(role)
                return

    def by_usual_layout(self) -> None:
        """Without a header, our own layouts hold whatever is in their columns. A category may follow each."""
        layout = self.usual_layout()
        further = self.table.width - len(layout)
        if layout and (further == 0 or (further == 1 and self.ends_in_category())):
            for place, role in enumerate(layout):
                self.take(role, [place])
            if "prediction" not in layout or not self.table.holds(self.table.width - 1, NUMBER):  # or its score
                self.take("category", list(self.free))

    def usual_layout(self) -> list[str]:
        table = self.table
        if "gold" not in self.open or table.width == 1 or set(self.columns.items()) - {("sentence", 0)}:
            return []
        if "sentence" in self.open and (holds_ids(table, 0) or repeats(table, 0)):
            return []
        has_two_outputs = table.width > 2 and any(cells[1] == cells[2] != "" for _, cells in table.rows)
        if "prediction" in self.open and has_two_outputs:
            return ["sentence", "gold", "prediction"]
        if "prediction" in self.open:
            return ["sentence", "prediction"] if "sentence" in self.columns else []
        if "sentence" not in self.job.needed and table.width == 2 and is_formal(table, 0) and repeats(table, 1):
            return []  # gold comes first, as SQL does before its database
        return ["sentence", "gold"]

    def ends_in_category(self) -> bool:
        table, last = self.table, self.table.width - 1
        is_short = len(table.rows) < 10  # so that its labels may not repeat
        if self.free[last] == "text":
            return is_short and are_names(table.sample(last)) and not is_formal(table, last)
        if last == 2 and repeats(table, 1):  # that may be the category, before an answer
            return self.free[last] == "labels" and (is_short or repeats(table, last))
        return True

    def by_what_is_left(self) -> None:
        """Without a header, a lone column beside any index and scores is the output. Lone labels are the category."""
        table = self.table
        places = [i for i in self.free if not counts_rows(table, i) and not table.holds(i, SCORE)] or list(self.free)
        if len(places) == 1 and places[0] > self.columns.get("sentence", -1):
            self.take(self.job.needed[-1], places)
        labels = [i for i in self.free if self.free[i] == "labels"]
        if len(labels) == 1:
            self.take("category", labels)

    # ------------------------------------------------------------ 5. what speaks for another reading

    def doubts(self) -> Iterator[str]:
        table, job, columns = self.table, self.job, self.columns
        missing = [role for role in job.needed if role not in columns]
        found = [role for role in columns if role not in self.named]
        unnamed = {role for role in found if self.rank(role, columns[role]) == UNNAMED}
        if table.may_be_data and (missing or unnamed):
            yield "its first row may be a header, or data"
        if missing:
            yield f"cannot tell which column holds the {' and the '.join(missing)}"
        for role in found:
            if role in job.needed or (role == "gold" and not job.gold_elsewhere):
                for rival in self.rivals(role):
                    yield f"the {role} may be in {table.label(columns[role])!r} or in {table.label(rival)!r}"
        if "sentence" in unnamed and self.outputs_may_come_first(unnamed):
            yield "its outputs may come before its sentences"
        if "gold" in found and "prediction" in columns and not job.gold_elsewhere and self.gold_may_be_reply():
            yield f"each prediction stands within {table.label(columns['gold'])!r}, which may be the model's reply"
        if {"gold", "prediction"} <= unnamed and not self.outputs_are_alike():
            yield "its two outputs are too unlike for gold and prediction"

    def rivals(self, role: str) -> Iterator[int]:
        """Other columns that may have this role, or be part of it."""
        table, place = self.table, self.columns[role]
        fit = self.rank(role, place)
        for other in self.called(role):
            if table.holds(other, TOKEN_IDS) or not any(table.sample(other)):
                continue
            is_few_labels = self.free[other] == "labels" and repeats(table, other) and self.rank(role, other) > SURE
            if is_few_labels and not self.may_take(role, other) and (role == "sentence" or self.is_formal(role)):
                continue  # such as a `source` that names a study
            is_named_as_well = (table.depth(other), self.rank(role, other)) <= (table.depth(place), fit)
            if fit == UNNAMED or (is_named_as_well and self.may_take(role, other) == self.may_take(role, place)):
                yield other
            if role == "gold" and is_formal(table, other) and not is_formal(table, place):  # a program, and its result
                yield other
        if role == "sentence":
            yield from (i for i in self.texts() if table.is_called(i, CONTEXTS))
        if fit > (LIKELY if role == "prediction" else SURE):  # no text is dropped in silence
            deepest = max(map(table.depth, self.columns.values()))
            for other in self.texts() if role == "sentence" else self.outputs():
                if table.depth(other) <= deepest or not self.is_formal("gold"):  # or it is part of gold's parse tree
                    yield other

    def outputs_may_come_first(self, unnamed: set[str]) -> bool:
        """Whether the column that order made the sentence stands after gold, or looks like an output itself."""
        table, columns = self.table, self.columns
        if "sentence" in self.job.needed and columns.get("gold", table.width) < columns["sentence"]:
            return True
        if not table.holds(columns["sentence"], FORMAL) or not unnamed & {"gold", "prediction"}:
            return False
        is_before_prose = "gold" in columns and table.holds(columns["gold"], PHRASE) and not self.is_formal("gold")
        return bool(table.header) or (is_before_prose and "prediction" not in columns)

    def gold_may_be_reply(self) -> bool:
        """Whether an `output` holds every prediction, and more besides."""
        table, place = self.table, self.columns["gold"]
        replies, parts = table.sample(place), table.sample(self.columns["prediction"])
        holds_all = all(part and part in reply for reply, part in zip(replies, parts, strict=True))
        return table.is_called(place, REPLIES) and holds_all and replies != parts

    def outputs_are_alike(self) -> bool:
        """Gold and the prediction must share some words, and not far fewer than either shares with the sentence."""
        outputs = self.columns["gold"], self.columns["prediction"]
        to_sentence = [likeness(self.table, self.columns["sentence"], i) for i in outputs if "sentence" in self.columns]
        return 2 * likeness(self.table, *outputs) > max(to_sentence, default=0)
