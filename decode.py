"""From sentences to logical forms with a trained run: greedy decoding, tagging, and a record of what is done."""

import hashlib
import json
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

import data
import devices
import run_folder
import t5_load
from cli import RANK, WORLD, UserError, notice, read_json, write_text
from codec import Codec
from model import EOS, HIDDEN, PAD, T5, Memory, Tagger
from targets import NO_NODE, Frames
from training import pad

VERSION = 1  # raise it with any change to what is decoded, so that stored outputs are not used again
MAX_SOURCE = 1024  # tokens in a sentence
CACHE_BYTES = 3 * 2**29  # for a batch's keys and values on CPU, were every row to reach its limit
CONTEXT, GUESS_TOKENS = 12, 48  # the tokens that must repeat for a guess; the most that a step with guesses takes
Choose = Callable[[Tensor, list[int]], list[int]]  # (decoder states, the rows that they belong to) -> next tokens


class Output(NamedTuple):
    lf: str
    hit_limit: bool


def repetition(tokens: list[int], count: int) -> list[int]:
    """A guess at the next `count` tokens: what followed the last few the time before. If they are new, no guess."""
    text = "".join(map(chr, tokens))  # a string can be searched
    at = text.rfind(text[-CONTEXT:], 0, -1)
    return (tokens[at + CONTEXT :] * count)[:count] if at >= 0 else []


@torch.inference_mode()
def greedy(
    model: T5, sources: Sequence[Sequence[int]], limits: list[int], choose: Choose | None = None, guess: bool = True
) -> list[list[int]]:
    """Each row's tokens, up to EOS or its limit. A finished row leaves the batch.

    A step on a few rows spends its time reading the weights, and a few more tokens cost little. So while all rows
    repeat themselves, a step also checks a guess at their next tokens, and keeps as many as it would have chosen.
    `choose` then also sees states that are thrown away: if it remembers what it saw, pass `guess=False`.
    """
    c, device = model.config, model.embedding.weight.device
    choose = choose or (lambda x, _: model.logits(x).max(-1).indices.tolist())
    memory = model.read(pad(sources).to(device))
    cache = memory[0].keys.new_empty(c.num_decoder_layers, 2, len(sources), c.num_heads, max(limits), c.d_kv)
    outputs, rows, length = [[PAD] for _ in sources], list(range(len(sources))), 0
    while rows:
        room = min(GUESS_TOKENS // len(rows), min(limits[row] for row in rows) - length) - 1 if guess else 0
        fed = [outputs[row][-1:] + (repetition(outputs[row], room) if room > 0 else []) for row in rows]
        width = min(map(len, fed))
        ids = torch.tensor([tokens[:width] for tokens in fed], device=device)
        live = [Memory(*(tensor[: len(rows)] for tensor in layer)) for layer in memory]
        x = model.decode(ids, live, cache[:, :, : len(rows), :, : length + width])
        chosen = choose(x.flatten(0, 1), [row for row in rows for _ in range(width)])
        kept = next((i for i in range(1, width) if chosen[i - 1 :: width] != [tokens[i] for tokens in fed]), width)
        length += kept
        for slot, row in reversed(list(enumerate(rows))):
            outputs[row] += chosen[slot * width : slot * width + kept]
            if outputs[row][-1] == EOS or length == limits[row]:
                last = len(rows) - 1  # the last row takes the free slot, so the live rows stay in front
                if slot < last:
                    cache[:, :, slot, :, :length] = cache[:, :, last, :, :length]
                    for tensor in (tensor for layer in memory for tensor in layer):
                        tensor[slot] = tensor[last]
                    rows[slot] = rows[last]
                del rows[last]
    return [tokens[1:] for tokens in outputs]


def within(model: T5, vocabulary: list[int], sources: Sequence[Sequence[int]]) -> Choose:
    """For a trimmed model: each row chooses among training's tokens and those of its own sentence."""
    ids = torch.tensor(sorted(set(vocabulary).union(*sources)), device=model.embedding.weight.device)
    own = (pad(sources).to(ids.device)[:, :, None] == ids).any(1)
    bias = ~(own | torch.isin(ids, ids.new_tensor(vocabulary))) * HIDDEN
    return lambda x, rows: ids[(model.logits(x, ids) + bias[rows]).argmax(-1)].tolist()


class Parser:
    """A finished run of train_seq2seq.py, ready to use."""

    def __init__(self, folder: Path, device: str | None = None, constrain: bool = True, max_length: int | None = None):
        self.folder, self.record, self.device = folder, run_folder.finished(folder, "parser"), devices.start(device)
        self.model, self.max_length = t5_load.load_t5(str(folder)).to(self.device), max_length
        self.frames = None
        if self.record["flags"]["target"] == "frames":
            try:
                self.frames = Frames(**read_json(folder / "frames.json"))
            except TypeError as error:
                raise UserError(f"{folder / 'frames.json'} is damaged") from error
        self.constrain = constrain and self.frames is not None
        self.codec = Codec(t5_load.load_tokenizer(str(folder)), self.frames)

    def limit(self, source: Sequence[int]) -> int:
        """The most tokens that a decoder may write. It follows from the input alone."""
        return self.max_length or (2 * len(source) + 8 if self.frames else 18 * len(source) + 48)

    def batches(self, sentences: Sequence[str]) -> Iterator[list[str]]:
        sources, c = [self.codec.source(sentence) for sentence in sentences], self.model.config
        for sentence, source in zip(sentences, sources, strict=True):
            if len(source) > MAX_SOURCE:
                raise UserError(f"{sentence[:40]!r}... has {len(source)} tokens; the limit is {MAX_SOURCE}")
        if isinstance(self.model, Tagger):
            lengths, budget = [len(source) for source in sources], 2048
        else:
            lengths = [self.limit(source) + len(source) for source in sources]
            budget = CACHE_BYTES // (8 * c.num_decoder_layers * c.num_heads * c.d_kv) // (4 if self.frames else 1)
        for group in data.pieces(lengths, budget * (4 if self.device.type == "cuda" else 1)):
            yield [sentences[i] for i in group]

    @torch.inference_mode()
    def parse(self, sentences: Sequence[str]) -> list[Output]:
        """One batch."""
        sources = [self.codec.source(sentence) for sentence in sentences]
        with devices.autocast(self.device):
            if isinstance(self.model, Tagger):
                logits = self.model.logits(self.model.encode(pad(sources).to(self.device))).float().cpu()
                scores = [
                    row[self.codec.starts(s)].log_softmax(-1).tolist() for row, s in zip(logits, sentences, strict=True)
                ]
                return [self.from_scores(*pair) for pair in zip(sentences, scores, strict=True)]
            if self.constrain:
                return self.copy_and_tag(self.model, sentences, sources)
            vocabulary = self.record.get("vocabulary")
            choose = within(self.model, vocabulary, sources) if vocabulary else None
            written = greedy(self.model, sources, [self.limit(source) for source in sources], choose)
        return [self.from_tokens(tokens) for tokens in written]

    def from_scores(self, sentence: str, scores: list[list[float]]) -> Output:
        assert self.frames
        words = data.words(sentence)
        return Output(self.frames.decode(words, self.frames.best(words, scores, self.constrain)), False)

    def from_tokens(self, tokens: list[int]) -> Output:
        hit_limit = tokens[-1] != EOS
        tokens = tokens if hit_limit else tokens[:-1]
        return Output(
            self.frames.decode(*self.codec.separate(tokens)) if self.frames else self.codec.text(tokens), hit_limit
        )

    def copy_and_tag(self, model: T5, sentences: Sequence[str], sources: Sequence[Sequence[int]]) -> list[Output]:
        """The frames decoder under constraint: it must copy the sentence's words in order, and chooses only tags."""
        assert self.frames
        frames, sentinels = self.frames, {tag: self.codec.id(token) for tag, token in self.codec.sentinels().items()}
        ids = sorted(set(sentinels.values()).union(*sources))
        column, vocabulary = {token: i for i, token in enumerate(ids)}, torch.tensor(ids, device=self.device)
        scores: list[list[list[float]]] = [[] for _ in sentences]

        def writer(row: int) -> Generator[int, Tensor, None]:
            """Is sent each step's logits, and yields each step's token."""
            words = data.words(sentences[row])
            pieces = [self.codec.word(word) for word in words] + [[EOS]]
            logits = yield PAD
            for i, allowed in enumerate(frames.allowed(words)):
                for token in pieces[i]:
                    logits = yield token
                options = [sentinels.get(tag, pieces[i + 1][0]) for tag in frames.tags]  # to go on is to say NO_NODE
                scores[row].append(logits[[column[token] for token in options]].log_softmax(0).tolist())
                *_, tag = max(zip(allowed, scores[row][-1], frames.tags, strict=True))
                if tag != NO_NODE:
                    logits = yield sentinels[tag]
            yield EOS

        def choose(x: Tensor, rows: list[int]) -> list[int]:
            logits = model.logits(x, vocabulary).float().cpu()
            return [writers[row].send(row_logits) for row, row_logits in zip(rows, logits, strict=True)]

        writers = [writer(row) for row in range(len(sentences))]
        for each in writers:
            next(each)
        greedy(model, sources, [2 * len(source) for source in sources], choose, guess=False)
        return [self.from_scores(*pair) for pair in zip(sentences, scores, strict=True)]

    def fingerprint(self) -> str:
        """Of everything, but for the sentence, on which an output depends."""
        settings = VERSION, self.constrain, self.max_length, self.device.type, self.record.get("vocabulary")
        digest = hashlib.sha256(repr(settings).encode())
        for path in filter(Path.exists, (self.folder / name for name in run_folder.MODEL_FILES)):
            with open(path, "rb") as file:
                while chunk := file.read(2**22):
                    digest.update(chunk)
        return digest.hexdigest()[:16]

    def parse_all(self, sentences: Sequence[str]) -> tuple[list[Output], int]:
        """Also says how many were decoded anew: each batch is stored in the run folder, so a stop loses little."""
        path = self.folder / f"decoded-{self.fingerprint()}.jsonl"
        done = devices.gather(read_stored(path) if RANK == 0 else {})[0]
        todo = [sentence for sentence in dict.fromkeys(sentences) if sentence not in done]
        if reused := len(set(sentences)) - len(todo):
            notice(f"{reused:,} sentences were already decoded with these weights")
        batches = list(self.batches(todo))
        with tqdm(total=len(todo), unit=" sentences", disable=True if RANK else None, leave=False) as bar:
            for i in range(0, len(batches), WORLD):
                mine = [dict(zip(b, self.parse(b), strict=True)) for b in devices.share(batches[i : i + WORLD])]
                new = {s: output for part in devices.gather(mine) for batch in part for s, output in batch.items()}
                if RANK == 0:
                    with open(path, "a") as file:
                        file.write(stored_lines(new))
                done |= new
                bar.update(len(new))
        return [done[sentence] for sentence in sentences], len(todo)


def stored_lines(outputs: dict[str, Output]) -> str:
    return "".join(json.dumps([sentence, *output]) + "\n" for sentence, output in outputs.items())


def read_stored(path: Path) -> dict[str, Output]:
    done, torn = {}, False
    for line in path.read_bytes().splitlines(keepends=True) if path.exists() else []:
        try:
            sentence, lf, hit_limit = json.loads(line)
            done[sentence], torn = Output(lf, hit_limit), torn or not line.endswith(b"\n")
        except (ValueError, TypeError):  # a kill in the middle of a write
            torn = True
    if torn:
        write_text(path, stored_lines(done))
    return done
