"""Surprisal under a run of train_mlm.py, or under a language model from the hub or a folder. See docs/stimuli.md.

python surprisal.py --run distilbert/distilgpt2 --sentences FILE     a row for each word
python surprisal.py --run DIR --sentences FILE --by item             a word or region a row, scored in context
python surprisal.py --run DIR --pairs FILE      `sentence_good` against `sentence_bad`, as in BLiMP
python surprisal.py --run DIR --probes FILE     of each row's `target`, at the [MASK] of its `sentence`
python surprisal.py --run DIR --verdicts FILE   set it against a parser's correctness, from evaluate.py
"""

import argparse
import functools
import importlib.util
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer

import data
import devices
import probes
import run_folder
import t5_load
from cli import Argv, Flags, UserError, command, notice, number, read_json, settings, write_json
from hub import fetch
from measures import link, measure  # noqa: F401 (measure was released here)
from model import Bert
from probes import MASK, Probe
from reader import Format, plain, read_roles, tsv
from training import pad

_BERT_TOKENS = {"cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": MASK, "unk_token": "[UNK]"}
_AnyMeter = Any  # a Meter, or a sentences.LeftToRight


class Query(NamedTuple):
    """One forward pass: how likely is it that the token at `site` is one of the `answers`?"""

    ids: list[int]
    site: int
    answers: list[int]
    shift: int


class Meter:
    """Measures surprisal under a masked model, in bits.

    A target of several tokens is scored from left to right: each given those before it, with those after it masked.
    """

    masked = True

    def __init__(self, model: Any, tokenizer: Tokenizer, special: dict[str, int] | None = None) -> None:
        """`special` has the tokenizer's cls_token, sep_token, mask_token and unk_token, if they are not BERT's."""
        if special is None:
            special = _ids_of(_BERT_TOKENS, tokenizer)
            if len(special) < len(_BERT_TOKENS) or tokenizer.token_to_id("[PAD]") != 0:
                raise UserError(f"the tokenizer needs {', '.join(_BERT_TOKENS.values())}, and [PAD] as token 0")
        elif not special.keys() >= {"cls_token", "sep_token", "mask_token"}:
            raise UserError("the tokenizer of a masked model needs a cls_token, a sep_token and a mask_token")
        else:
            tokenizer.encode_special_tokens = True  # a user's text that looks like one is only text
        self.model = model.eval()
        self.tokenizer = tokenizer
        self.start, self.end, self.mask = special["cls_token"], special["sep_token"], special["mask_token"]
        self.unknown = special.get("unk_token")
        self.window = model.config.max_position_embeddings
        self.known: dict[str, list[int]] = {}
        self.say_once = functools.cache(notice)

    def pieces(self, text: str) -> list[int]:
        """BERT's tokens, which for a word are the same wherever it stands."""
        words = text.split()
        for word in words:
            if word not in self.known:
                self.known[word] = self.tokenizer.encode(word, add_special_tokens=False).ids
        return [token for word in words for token in self.known[word]]

    def is_one_token(self, word: str) -> bool:
        return len(self.pieces(word)) == 1

    def _tokens(self, parts: Sequence[str]) -> list[list[int]]:
        """Of each part of a text. Other tokenizers than BERT's need to see all of it."""
        if isinstance(self.model, Bert):
            return list(map(self.pieces, parts))
        encoding = self.tokenizer.encode("".join(parts), add_special_tokens=False)
        return probes.by_part(parts, encoding.offsets, encoding.ids)

    def _around_mask(self, probe: Probe) -> list[list[int]]:
        """The tokens before the mask, of the target, and after it."""
        before, after = " ".join(probe.sentence.split()).split(MASK)
        space = " " if before.endswith(" ") else ""
        return self._tokens([before.rstrip(), space + " ".join(probe.target.split()), after])

    def target(self, probe: Probe) -> list[int]:
        return self._around_mask(probe)[1]

    def probe(self, sentence: str, target: str, shift: int = 0) -> Probe:
        """A user's, checked."""
        probe = Probe(probes.one_mask(sentence), target, "", 0, shift)
        before, tokens, after = self._around_mask(probe)
        if not isinstance(self.model, Bert):
            if shift:
                raise UserError("only a BERT takes a `shift`")
            text_before, text_after = probe.sentence.split(MASK)
            probes.check_whole_words(text_before, target, text_after)
        if not tokens or not target.strip() or {self.unknown, self.mask} & set(tokens):
            raise UserError(f"the tokenizer cannot spell the target {target!r}" if target else "no target")
        if isinstance(self.model, Bert) and (self.pieces(probe.whole) != before + tokens + after or target[:2] == "##"):
            raise UserError(f"{MASK} must stand for whole words: put all of the word in the target")
        self.queries(probe)
        return probe

    def _queries(self, before: list[int], target: list[int], after: list[int], shift: int = 0) -> Iterator[Query]:
        for i, token in enumerate(target):
            ids = [self.start, *before, *target[:i], *[self.mask] * (len(target) - i), *after, self.end]
            yield Query(ids, 1 + len(before) + i, [token], shift)

    def queries(self, probe: Probe) -> list[Query]:
        """One for each token of the target."""
        before, target, after = self._around_mask(probe)
        length = len(before + target + after) + 2 + probe.shift
        if length > self.window:
            raise UserError(f"the sentence takes {length} positions, and the model has {self.window}")
        return list(self._queries(before, target, after, probe.shift))

    @torch.inference_mode()
    def ask(self, queries: Sequence[Query]) -> list[float]:
        """The surprisal of each query's answers. A batch has sentences of one length."""
        device = self.model.embedding.weight.device
        max_tokens = 4096 if isinstance(self.model, Bert) else 512  # ours has logits only at the sites
        bits = [0.0] * len(queries)
        for group in data.pieces([len(query.ids) for query in queries], max_tokens, max_padding=0):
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

    def _sums(self, targets: Iterable[Iterable[Query]]) -> Iterator[float]:
        """The surprisal of each target, given as its queries. Only some are held at a time."""
        left = map(list, targets)
        while asked := list(islice(left, 8192)):
            bits = iter(self.ask([query for queries in asked for query in queries]))
            yield from (sum(islice(bits, len(queries))) for queries in asked)

    def word(self, items: Sequence[Probe]) -> list[float]:
        """The surprisal of each target."""
        return list(self._sums(map(self.queries, items)))

    def any_of(self, items: Sequence[Probe], words: Sequence[str]) -> list[float]:
        """The surprisal that each mask is one of these one-token words."""
        answers = [self.pieces(word)[0] for word in words]
        return self.ask([self.queries(probe)[0]._replace(answers=answers) for probe in items])

    def sentence(self, text: str) -> list[Probe]:
        """Each word masked in turn."""
        words = [word.strip() for word in probes.spaced_words(text)]
        return [Probe(" ".join([*words[:i], MASK, *words[i + 1 :]]), word, "", 0) for i, word in enumerate(words)]

    def check(self, sentence: str) -> None:
        probes.check_length(sentence)
        if max(map(len, self._tokens(probes.spaced_words(sentence))), default=0) > self.window - 2:
            raise UserError(f"a word takes more than the model's {self.window} positions")

    def _each_word(self, words: list[str]) -> Iterator[Iterator[Query]]:
        """In a text that is too long for the model, a word stands in the middle of a window of its own."""
        targets = self._tokens(words)
        tokens = [token for target in targets for token in target]
        size = self.window - 2
        if len(tokens) > size:
            self.say_once(f"long texts are scored through a window of {self.window} tokens, centred on each word")
        start = 0
        for target in targets:
            end = start + len(target)
            left = max(0, min((start + end - size) // 2, len(tokens) - size))
            yield self._queries(tokens[left:start], target, tokens[end : left + size])
            start = end

    def words(self, texts: Sequence[str]) -> list[list[tuple[str, float]]]:
        """Pseudo-surprisal: each word is masked, and the model sees all the others."""
        split = list(map(probes.spaced_words, texts))
        bits = self._sums(queries for words in split for queries in self._each_word(words))
        return [[(word.strip(), next(bits)) for word in words] for words in split]


# ---------------------------------------------------------------- the command: a user's model, and a user's stimuli


def _ids_of(tokens: dict[str, Any], tokenizer: Tokenizer) -> dict[str, int]:
    """Of those special tokens that the tokenizer has."""
    ids = {name: tokenizer.token_to_id(token) for name, token in tokens.items() if isinstance(token, str)}
    return {name: number for name, number in ids.items() if number is not None}


def _open_ours(source: str, kind: str | None, device: torch.device) -> _AnyMeter:
    import gpt2
    from sentences import LeftToRight

    if kind == "bert":
        return Meter(t5_load.load_bert(source).to(device), t5_load.load_tokenizer(source))
    if kind != "gpt2":
        raise UserError(f"{source} is a model of type {kind!r}")
    model, tokenizer = gpt2.load(source).to(device), t5_load.load_tokenizer(source)
    return LeftToRight(model, tokenizer, _ids_of(gpt2.special_tokens(source), tokenizer))


def open_model(source: str, device: torch.device) -> _AnyMeter:
    """Our own runs, BERT and GPT-2 go through our own code, and any other model through `transformers`."""
    from sentences import LeftToRight
    from systems import cbr

    folder = Path(source)
    if (folder / "run.json").exists() or (folder.is_dir() and not (folder / "config.json").exists()):
        flags = run_folder.finished(folder, "mlm")["flags"]
        if flags["arch"] == "cbr":
            network = t5_load.load_own(folder, "model.safetensors", cbr.Config, cbr.LanguageModel)
            return LeftToRight(network.to(device), t5_load.load_tokenizer(source))
        if flags["arch"] == "bert":
            return _open_ours(source, "bert", device)
        source = flags["model"]
    kind = t5_load.type_of(read_json(fetch(source, "config.json")))
    try:
        return _open_ours(source, kind, device)
    except UserError as error:
        if not importlib.util.find_spec("transformers"):
            advice = 'beyond a plain BERT or GPT-2, surprisal needs: pip install "transformers>=5,<6"'
            raise UserError(f"{error}; {advice}") from error
        if kind in ("bert", "gpt2"):
            notice(f"{error}; so it is left to transformers")
    from systems import pretrained

    model, tokenizer, special = pretrained.load(source)
    return (Meter if model.masked else LeftToRight)(model.to(device), tokenizer, _ids_of(special, tokenizer))


def configure(meter: _AnyMeter, window: int | None, correct_boundaries: bool) -> None:
    if window is not None:
        if not isinstance(window, int) or not 4 <= window <= meter.window:
            raise UserError(f"the window must have between 4 tokens and the model's {meter.window}")
        meter.window = window
    if correct_boundaries:
        if meter.masked:
            raise UserError("only a model that reads from left to right needs its boundaries corrected")
        meter.correct_boundaries()


@dataclass(frozen=True)
class Request(Format):
    probes: Path = Path()
    unit: str = "bits"
    as_written: bool = False
    columns: str | None = None


def warn_of_new_words(meter: _AnyMeter, record: run_folder.Record, used: set[str]) -> None:
    if record.get("vocabulary"):
        new = sorted({word.lower() for word in used} - set(record["vocabulary"]))
        if new:
            listed = ", ".join(new[:30]) + ("..." if len(new) > 30 else "")
            notice(f"warning: {len(new)} word(s) that training never had: {listed}")
    unknown = sorted(word for word in used if meter.unknown in meter.pieces(word))
    if unknown:
        token = meter.tokenizer.id_to_token(meter.unknown)
        notice(f"warning: {len(unknown)} word(s) are unknown to the model, and scored as {token}: {' '.join(unknown)}")


def score_probes(meter: _AnyMeter, record: run_folder.Record, args: Request) -> str:
    names = {"sentence": ["sentence"], "target": ["target"]}
    table, columns = read_roles(args.probes, Format.of(args), names, list(names))
    header = table.header or list(map(table.label, range(table.width)))
    shifts = table.column(["shift"])
    added = f"surprisal_{args.unit}"
    if plain(added) in map(plain, header):
        raise UserError(f"{args.probes} already has a {added} column: rename it")
    items, stops = [], 0
    for line, cells in table.rows:
        try:
            sentence, target = probes.one_mask(cells[columns["sentence"]]), cells[columns["target"]]
            shift = "0" if shifts is None else cells[shifts] or "0"
            if not shift.isdecimal():
                raise UserError(f"`shift` is a number of positions, not {shift!r}: rename the column if it is your own")
            if not args.as_written and not re.search(r"[.?!…][\"'”’)\s]*$", sentence.replace(MASK, target)):
                sentence += "."
                stops += 1
            items.append(meter.probe(sentence, target, int(shift)))
        except UserError as error:
            raise UserError(f"{args.probes}:{line}: {error}") from error
    if stops and meter.masked:
        notice(f"{stops} sentence(s) got a final full stop; --as-written leaves them alone")
    warn_of_new_words(meter, record, {word.strip() for probe in items for word in probes.spaced_words(probe.whole)})
    scale = 1 if args.unit == "bits" else math.log(2)
    rows = ([*cells, f"{bits * scale:.4f}"] for (_, cells), bits in zip(table.rows, meter.word(items), strict=True))
    return tsv([[*header, added], *rows])


def _score_texts(meter: _AnyMeter, record: run_folder.Record, args: argparse.Namespace) -> None:
    import sentences

    given, used = Format.of(args), set[str]()
    if args.pairs:
        lines = sentences.minimal_pairs(meter, args.pairs, given, args.unit, used)
    elif args.by is None:
        lines = sentences.word_by_word(meter, args.sentences, given, args.unit, used, args.words == "spaces")
    else:
        by = [name.strip() for name in args.by.split(",") if name.strip()]
        lines = sentences.in_context(meter, args.sentences, given, args.unit, used, by)
    sys.stdout.writelines(lines)
    if meter.masked:
        notice("this model is masked, so these are pseudo-surprisals: each word given all the others")
    warn_of_new_words(meter, record, used)


def _link_to_accuracy(meter: _AnyMeter, record: run_folder.Record, args: argparse.Namespace) -> None:
    import summary

    name = f"{args.verdicts.resolve().parent.name}-{args.verdicts.stem.removeprefix('predictions-')}"
    result = link(meter, args.verdicts, Format.of(args))
    if record:
        write_json(Path(args.run) / f"link-{name}.json", result)
    print("\n".join(table.text() for table in summary.link_tables(name, [result])), end="")


def _parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    add = flags.add_argument
    add("--run", required=True, metavar="DIR_OR_HUB_NAME", help="a run of train_mlm.py, or a causal or masked model")
    job = flags.add_mutually_exclusive_group(required=True)
    job.add_argument("--probes", type=Path, metavar="FILE", help="a table with `sentence` and `target` columns")
    job.add_argument("--sentences", type=Path, metavar="FILE", help="one a line, or a table with a `sentence` column")
    job.add_argument("--pairs", type=Path, metavar="FILE", help="a table with `sentence_good` and `sentence_bad`")
    job.add_argument("--verdicts", type=Path, metavar="FILE", help="such as a parser run's predictions-gen.tsv")
    add("--by", metavar="COLUMN[,COLUMN]", help="rows that agree in these are one text's words or regions ('': all)")
    add("--words", choices=("punctuation", "spaces"), help="where words end; at spaces, a comma stays with its word")
    add("--correct-boundaries", action="store_true", help="count the probability that a word ends for that word")
    add("--window", type=number(int, 4), metavar="TOKENS", help="the most that the model sees (all its positions)")
    add("--unit", choices=("bits", "nats"), default="bits", help="except for --verdicts (bits)")
    add("--as-written", action="store_true", help="add no full stop to any probe")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    Format.add_flags(flags)
    args = flags.parse_args(argv)
    if not args.sentences and (args.by is not None or args.words):
        raise UserError("--by and --words are for --sentences")
    if args.verdicts and (args.correct_boundaries or args.window):
        raise UserError("--verdicts has no use for --correct-boundaries or --window")
    return args


@command
def main(argv: Argv = None) -> None:
    args = _parse_flags(argv)
    meter = open_model(args.run, devices.start(args.device))
    configure(meter, args.window, args.correct_boundaries)
    record = run_folder.read(Path(args.run)) if Path(args.run, "run.json").exists() else {}
    if args.probes:
        print(score_probes(meter, record, settings(Request, args)), end="")
    elif args.verdicts:
        _link_to_accuracy(meter, record, args)
    else:
        _score_texts(meter, record, args)


if __name__ == "__main__":
    main()
