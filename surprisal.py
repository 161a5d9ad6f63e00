"""Surprisal under a run of train_mlm.py, or under a BERT or a GPT-2 from the hub or a folder.

    python surprisal.py --run DIR --probes FILE     FILE's columns, plus surprisal_bits, as TSV
    python surprisal.py --run distilbert/distilgpt2 --sentences FILE     a row for each word
    python surprisal.py --run DIR --pairs FILE      `sentence_good` against `sentence_bad`, as in BLiMP
    python surprisal.py --run DIR --verdicts FILE   set it against a parser's correctness, from evaluate.py

A probe file has a header, a `sentence` column with one [MASK] in each row, a `target` column, and any others.
A target of several word pieces is scored from left to right: each piece given those before it, with those after it
masked, summed. A probe without final punctuation gets a full stop, as all training sentences have one.
"""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch
from tokenizers import Tokenizer

import data
import devices
import run_folder
import t5_load
from cli import Argv, Flags, UserError, command, notice, read_json, settings, write_json
from hub import fetch
from measures import link, measure  # noqa: F401 (measure was released here)
from model import Bert
from probes import MASK, Probe, one_mask
from reader import Format, plain, read_table, tsv
from training import pad

if TYPE_CHECKING:
    from sentences import LeftToRight, Words


class Query(NamedTuple):
    ids: list[int]
    site: int
    answers: list[int]  # their probabilities are summed
    shift: int


class Meter:
    """Measures surprisal, in bits."""

    masked = True

    def __init__(self, model: Bert, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer, self.known = model.eval(), tokenizer, dict[str, list[int]]()
        ids, special = tokenizer.get_vocab(), ("[CLS]", "[SEP]", MASK, "[UNK]")
        if not ids.keys() >= set(special) or ids.get("[PAD]") != 0:
            raise UserError(f"the tokenizer is not BERT's: it needs {', '.join(special)}, and [PAD] as token 0")
        self.start, self.end, self.mask, self.unknown = (ids[token] for token in special)

    def pieces(self, text: str) -> list[int]:
        for word in (words := text.split()):
            if word not in self.known:
                self.known[word] = self.tokenizer.encode(word, add_special_tokens=False).ids
        return [token for word in words for token in self.known[word]]

    def is_one_token(self, word: str) -> bool:
        return len(self.pieces(word)) == 1

    def written(self, sentence: str) -> str:
        return sentence

    def target(self, probe: Probe) -> list[int]:
        return self.pieces(probe.target)

    def probe(self, sentence: str, target: str, shift: int = 0) -> Probe:
        """A user's, checked."""
        sentence = one_mask(sentence)
        if not self.pieces(target) or {self.unknown, self.mask} & set(self.pieces(target)):
            raise UserError(f"the tokenizer cannot spell the target {target!r}" if target else "no target")
        before, after = sentence.split(MASK)
        apart = self.pieces(before) + self.pieces(target) + self.pieces(after)
        if self.pieces(before + target + after) != apart or target.startswith("##"):
            raise UserError(f"{MASK} must stand for whole words: put all of the word in the target")
        self.queries(probe := Probe(sentence, target, "", 0, shift))
        return probe

    def queries(self, probe: Probe) -> list[Query]:
        """One for each piece of the target."""
        before, after = map(self.pieces, probe.sentence.split(MASK))
        target = self.pieces(probe.target)
        length, limit = len(before + target + after) + 2 + probe.shift, self.model.config.max_position_embeddings
        if length > limit:
            raise UserError(f"the sentence takes {length} positions, and the model has {limit}")
        return [
            Query(
                [self.start, *before, *target[:i], *[self.mask] * len(target[i:]), *after, self.end],
                1 + len(before) + i,
                [piece],
                probe.shift,
            )
            for i, piece in enumerate(target)
        ]

    @torch.inference_mode()
    def ask(self, queries: Sequence[Query]) -> list[float]:
        device, bits = self.model.embedding.weight.device, [0.0] * len(queries)
        for group in data.pieces([len(query.ids) for query in queries], 4096, max_padding=0):
            ids, sites, answers, shifts = zip(*(queries[i] for i in group), strict=True)
            batch = pad(ids).to(device)
            places = torch.tensor([i * batch.shape[1] + site for i, site in enumerate(sites)], device=device)
            x = self.model.encode(batch, torch.tensor(shifts, device=device)[:, None], places)
            log_p = self.model.logits(x).log_softmax(-1)
            wanted = pad(answers, -1).to(device)
            summed = log_p.gather(1, wanted.clamp(min=0)).masked_fill(wanted < 0, -math.inf).logsumexp(1)
            for i, nats in zip(group, summed.tolist(), strict=True):
                bits[i] = max(0.0, -nats / math.log(2))
        return bits

    def word(self, items: Sequence[Probe]) -> list[float]:
        """The surprisal of each target."""
        asked = [self.queries(probe) for probe in items]
        bits = iter(self.ask([query for queries in asked for query in queries]))
        return [sum(next(bits) for _ in queries) for queries in asked]

    def any_of(self, items: Sequence[Probe], words: Sequence[str]) -> list[float]:
        """The surprisal that each mask is one of these one-piece words."""
        answers = [self.pieces(word)[0] for word in words]
        return self.ask([self.queries(probe)[0]._replace(answers=answers) for probe in items])

    def sentence(self, text: str) -> list[Probe]:
        """Each word masked in turn."""
        words = data.words(text)
        return [Probe(" ".join([*words[:i], MASK, *words[i + 1 :]]), word, "", 0) for i, word in enumerate(words)]

    def check(self, sentence: str) -> None:
        self.queries(Probe(f"{MASK} {' '.join(data.words(sentence))}", "", "", 0))

    def words(self, texts: Sequence[str]) -> "list[Words]":
        """Pseudo-surprisal: each word is masked, and the model sees all the others."""
        each = list(map(self.sentence, texts))
        bits = iter(self.word([probe for items in each for probe in items]))
        return [[(probe.target, next(bits)) for probe in items] for items in each]


def open_model(source: str, device: torch.device) -> "Meter | LeftToRight":
    import gpt2
    from sentences import LeftToRight
    from systems import cbr

    if (Path(source) / "run.json").exists() or (Path(source).is_dir() and not (Path(source) / "config.json").exists()):
        flags = run_folder.finished(Path(source), "mlm")["flags"]
        if flags["arch"] == "cbr":
            model = t5_load.load_own(Path(source), "model.safetensors", cbr.Config, cbr.LanguageModel)
            return LeftToRight(model.to(device), t5_load.load_tokenizer(source))
        source = flags["model"] if flags["arch"] == "gpt2" else source
    if (kind := t5_load.type_of(read_json(fetch(source, "config.json")))) not in ("bert", "gpt2"):
        raise UserError(f"{source} is a model of type {kind!r}; surprisal needs a BERT or a GPT-2")
    if kind == "gpt2":
        return LeftToRight(gpt2.load(source).to(device), t5_load.load_tokenizer(source))
    return Meter(t5_load.load_bert(source).to(device), t5_load.load_tokenizer(source))


@dataclass(frozen=True)
class Request(Format):
    probes: Path = Path()
    unit: str = "bits"
    as_written: bool = False


def warn_of_new_words(meter: "Meter | LeftToRight", record: run_folder.Record, used: set[str]) -> None:
    trained, unknown = set(record.get("vocabulary") or used), meter.unknown if isinstance(meter, Meter) else None
    if new := sorted(word for word in used if word not in trained or unknown in meter.pieces(word)):
        notice(f"warning: {len(new)} word(s) that training never had: {', '.join(new[:30])}{'...' * (len(new) > 30)}")


def score_probes(meter: "Meter | LeftToRight", record: run_folder.Record, args: Request) -> str:
    table = read_table(args.probes, Format.of(args), names=("sentence", "target"))
    texts, targets, shifts = (table.column([name]) for name in ("sentence", "target", "shift"))
    column = f"surprisal_{args.unit}"
    if table.header is None or texts is None or targets is None:
        raise UserError(f"{args.probes} needs a header with a `sentence` and a `target` column")
    if plain(column) in map(plain, table.header):
        raise UserError(f"{args.probes} already has a {column} column: rename it")
    items, stops = [], 0
    for line, cells in table.rows:
        sentence, target = re.sub(r"\[mask\]", MASK, cells[texts], flags=re.I), cells[targets]
        shift = "0" if shifts is None else cells[shifts] or "0"
        try:
            if not shift.isdecimal():
                raise UserError(f"`shift` is a number of positions, not {shift!r}: rename the column if it is your own")
            if not args.as_written and not re.search(r"[.?!…][\"'”’)\s]*$", sentence.replace(MASK, target)):
                sentence, stops = f"{sentence} .", stops + 1
            items.append(meter.probe(sentence, target, int(shift)))
        except UserError as error:
            raise UserError(f"{args.probes}:{line}: {error}") from error
    if stops and isinstance(meter, Meter):
        notice(f"{stops} sentence(s) got a final full stop; --as-written leaves them alone")
    used = {word.lower() for probe in items for word in data.words(probe.whole)}
    warn_of_new_words(meter, record, used)
    scale = 1 if args.unit == "bits" else math.log(2)
    rows = ([*cells, f"{bits * scale:.4f}"] for (_, cells), bits in zip(table.rows, meter.word(items), strict=True))
    return tsv([[*table.header, column], *rows])


@command
def main(argv: Argv = None) -> None:
    import sentences
    import summary

    flags = Flags(__doc__)
    flags.add_argument("--run", required=True, metavar="DIR_OR_HUB_NAME", help="a run of train_mlm.py, or a model")
    job = flags.add_mutually_exclusive_group(required=True)
    job.add_argument("--probes", type=Path, metavar="FILE", help="a table with `sentence` and `target` columns")
    job.add_argument("--sentences", type=Path, metavar="FILE", help="one a line, or a table with a `sentence` column")
    job.add_argument("--pairs", type=Path, metavar="FILE", help="a table with `sentence_good` and `sentence_bad`")
    job.add_argument("--verdicts", type=Path, metavar="FILE", help="such as a parser run's predictions-gen.tsv")
    flags.add_argument("--unit", choices=("bits", "nats"), default="bits", help="except for --verdicts (bits)")
    flags.add_argument("--as-written", action="store_true", help="add no full stop to any probe")
    flags.add_argument("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    Format.add_flags(flags)
    args = flags.parse_args(argv)
    meter, folder, given = open_model(args.run, devices.start(args.device)), Path(args.run), Format.of(args)
    record = run_folder.read(folder) if (folder / "run.json").exists() else {}
    if args.probes:
        return print(score_probes(meter, record, settings(Request, args)), end="")
    if not args.verdicts:
        score, used = sentences.word_by_word if args.sentences else sentences.minimal_pairs, set[str]()
        sys.stdout.writelines(score(meter, args.sentences or args.pairs, given, args.unit, used))
        if isinstance(meter, Meter):
            notice("this model is masked, so these are pseudo-surprisals: each word given all the others")
        return warn_of_new_words(meter, record, used)
    name = f"{args.verdicts.resolve().parent.name}-{args.verdicts.stem.removeprefix('predictions-')}"
    result = link(meter, args.verdicts, given)
    if record:
        write_json(folder / f"link-{name}.json", result)
    print("\n".join(table.text() for table in summary.link_tables(name, [result])), end="")


if __name__ == "__main__":
    main()
