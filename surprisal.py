"""Surprisal under a run of train_mlm.py.

    python surprisal.py --run DIR --probes FILE     FILE's columns, plus surprisal_bits, as TSV
    python surprisal.py --run DIR --verdicts FILE   set it against a parser's correctness, from evaluate.py

A probe file has a header, a `sentence` column with one [MASK] in each row, a `target` column, and any others.
A target of several word pieces is scored from left to right: each piece given those before it, with those after it
masked, summed. A sentence without final punctuation gets a full stop, as all training sentences have one.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer

import data
import devices
import probes
import run_folder
import stats
import summary
import t5_load
from cli import Argv, Flags, UserError, command, notice, settings, write_json
from model import Bert
from probes import MASK, Probe
from reader import Format, plain, read_table, tsv
from training import pad


class Query(NamedTuple):
    ids: list[int]
    site: int
    answers: list[int]  # their probabilities are summed
    shift: int


class Meter:
    """Measures surprisal, in bits."""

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

    def probe(self, sentence: str, target: str, shift: int = 0) -> Probe:
        """A user's, checked."""
        sentence = re.sub(r"\[mask\]", MASK, sentence, flags=re.I)
        if sentence.count(MASK) != 1:
            raise UserError(f"the sentence needs one {MASK}, and has {sentence.count(MASK) or 'none'}")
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


def measure(meter: Meter, items: list[Probe], prepositions: list[str], unigram: dict[int, float]) -> dict[str, Any]:
    """Mean and interval of each cell, by structure and depth; and the paired tests, where there are pairs."""
    cells = defaultdict(list)
    for probe in items:
        cells[probe.structure, probe.depth].append(probe)
    result: dict[str, Any] = {"cells": defaultdict(dict), "pairs": {}}
    values = {}
    for (structure, depth), cell in sorted(cells.items()):
        values[structure] = {"word": meter.word(cell)}
        if "pp" in structure and prepositions:
            values[structure]["any"] = meter.any_of(cell, prepositions)
        baseline = sum(unigram[piece] for probe in cell for piece in meter.pieces(probe.target)) / len(cell)
        means = {name: [round(x, 4) for x in stats.mean_interval(bits)] for name, bits in values[structure].items()}
        result["cells"][structure][str(depth)] = {"n": len(cell), "unigram": round(baseline, 4), **means}
    for structure in ("subject_pp", "embedded_subject_pp") if "embedded_subject_pp" in values else ():
        gaps = [a - b for a, b in zip(values[structure]["word"], values["object_pp"]["word"], strict=True)]
        result["pairs"][structure] = {"gap": stats.mean_interval(gaps), "p": stats.paired_test(gaps)}
    return result


@dataclass(frozen=True)
class Request(Format):
    probes: Path = Path()
    unit: str = "bits"
    as_written: bool = False


def score_probes(meter: Meter, record: run_folder.Record, args: Request) -> str:
    table = read_table(args.probes, Format.of(args), names=("sentence", "target"))
    sentences, targets, shifts = (table.column([name]) for name in ("sentence", "target", "shift"))
    column = f"surprisal_{args.unit}"
    if table.header is None or sentences is None or targets is None:
        raise UserError(f"{args.probes} needs a header with a `sentence` and a `target` column")
    if plain(column) in map(plain, table.header):
        raise UserError(f"{args.probes} already has a {column} column: rename it")
    items, stops = [], 0
    for line, cells in table.rows:
        sentence, target = re.sub(r"\[mask\]", MASK, cells[sentences], flags=re.I), cells[targets]
        shift = "0" if shifts is None else cells[shifts] or "0"
        try:
            if not shift.isdecimal():
                raise UserError(f"`shift` is a number of positions, not {shift!r}: rename the column if it is your own")
            if not args.as_written and not re.search(r"[.?!…][\"'”’)\s]*$", sentence.replace(MASK, target)):
                sentence, stops = f"{sentence} .", stops + 1
            items.append(meter.probe(sentence, target, int(shift)))
        except UserError as error:
            raise UserError(f"{args.probes}:{line}: {error}") from error
    if stops:
        notice(f"{stops} sentence(s) got a final full stop; --as-written leaves them alone")
    used = {word.lower() for probe in items for word in data.words(probe.sentence.replace(MASK, probe.target))}
    trained = set(record["vocabulary"] or used)
    if new := sorted(word for word in used if word not in trained or meter.unknown in meter.pieces(word)):
        notice(f"warning: {len(new)} word(s) that training never had: {', '.join(new[:30])}{'...' * (len(new) > 30)}")
    scale = 1 if args.unit == "bits" else math.log(2)
    rows = ([*cells, f"{bits * scale:.4f}"] for (_, cells), bits in zip(table.rows, meter.word(items), strict=True))
    return tsv([[*table.header, column], *rows])


def link(meter: Meter, path: Path, given: Format) -> dict[str, Any]:
    """Surprisal against correctness: at the target site where a row has one, and as the mean over its words."""
    table = read_table(path, given)
    places = [table.column([name]) for name in ("sentence", "gold", "category", "score")]
    if None in places:
        raise UserError(f"{path} is not a file of verdicts: evaluate.py writes one into a run, or to --verdicts")
    items, groups = list[dict[str, Any]](), defaultdict(list)
    for line, cells in table.rows:
        sentence, lf, category, score = (cells[i or 0] for i in places)
        if not sentence or MASK in sentence:
            raise UserError(f"{path}:{line}: the sentence is empty, or holds {MASK}")
        try:
            correct = float({"true": "1", "false": "0"}.get(score.lower(), score.replace(",", "."))) == 1
        except ValueError as error:
            raise UserError(f"{path}:{line}: the score {score!r} is not a number") from error
        site = next(iter(probes.from_row(data.Row(sentence, lf, category))), None)
        items.append({"probes": meter.sentence(sentence), "at": site, "correct": correct})
        groups["category", category].append(items[-1])
        if site and site.structure in ("cp", "pp"):
            groups["depth", f"{site.structure} {site.depth:2}"].append(items[-1])
    sited = [item for item in items if item["at"]]
    for item, bits in zip(sited, meter.word([item["at"] for item in sited]), strict=True):
        item["site"] = bits
    every = iter(meter.word([probe for item in items for probe in item["probes"]]))
    for item in items:
        item["sentence"] = sum(next(every) for _ in item["probes"]) / len(item["probes"])

    result: dict[str, Any] = {"category": {}, "depth": {}, "correlations": {}}
    for (level, name), group in sorted(groups.items()):
        columns = {key: [item[key] for item in group if key in item] for key in ("correct", "sentence", "site")}
        result[level][name] = {"n": len(group)} | {k: round(sum(v) / len(v), 4) for k, v in columns.items() if v}
    for level, units in ("category", result["category"].values()), ("depth", result["depth"].values()), ("item", items):
        for key in ("sentence",) if level == "category" else ("sentence", "site"):  # three categories have a site
            pairs = [(unit[key], unit["correct"]) for unit in units if key in unit]
            result["correlations"][f"by {level}, {key}"] = stats.spearman([x for x, _ in pairs], [y for _, y in pairs])
    return result


@command
def main(argv: Argv = None) -> None:
    flags = Flags(__doc__)
    flags.add_argument("--run", type=Path, required=True, metavar="DIR", help="a run folder of train_mlm.py")
    job = flags.add_mutually_exclusive_group(required=True)
    job.add_argument("--probes", type=Path, metavar="FILE", help="a table with `sentence` and `target` columns")
    job.add_argument("--verdicts", type=Path, metavar="FILE", help="such as a parser run's predictions-gen.tsv")
    flags.add_argument("--unit", choices=("bits", "nats"), default="bits", help="for --probes (bits)")
    flags.add_argument("--as-written", action="store_true", help="add no full stop to any probe")
    flags.add_argument("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    Format.add_flags(flags)
    args = flags.parse_args(argv)
    record, folder = run_folder.finished(args.run, "mlm"), str(args.run)
    meter = Meter(t5_load.load_bert(folder).to(devices.start(args.device)), t5_load.load_tokenizer(folder))
    if args.probes:
        return print(score_probes(meter, record, settings(Request, args)), end="")
    name = f"{args.verdicts.resolve().parent.name}-{args.verdicts.stem.removeprefix('predictions-')}"
    write_json(args.run / f"link-{name}.json", result := link(meter, args.verdicts, Format.of(args)))
    print("\n".join(table.text() for table in summary.link_tables(name, [result])), end="")


if __name__ == "__main__":
    main()
