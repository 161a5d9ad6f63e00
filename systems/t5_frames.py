"""T5 writing frames: the sentence again, with a tag after each word that is a node. targets.py explains the tags."""

from collections.abc import Generator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import Tensor

import data
from cli import UserError, notice, read_json, write_json
from codec import Codec
from data import Row
from decode import greedy
from model import EOS, PAD, T5
from scoring import Result, Verdict
from systems import network, t5_canonical
from systems.base import Output
from targets import NO_NODE, Frames, whole
from training import Example

Tagged = Sequence[list[str] | None]  # each row's tags, if it has any


def check_expressible(rows: list[Row], tagged: Tagged) -> int:
    lost = [row.sentence for row, tags in zip(rows, tagged, strict=False) if tags is None]
    if lost:
        message = f"frames cannot express {len(lost):,} of {len(rows):,} distinct training LFs, as for {lost[0]!r}"
        if 2 * len(lost) > len(rows):
            raise UserError(f"{message}: use --target canonical or --arch grammar")
        notice(f"{message}; they are left out")
    return len(lost)


class Trainer(t5_canonical.Trainer):
    RECIPE = replace(t5_canonical.OURS, lr=5e-4)

    @staticmethod
    def example(sentence: str, tags: list[str], codec: Codec) -> Example:
        return Example(codec.source(sentence), codec.encode(codec.interleave(sentence, tags)))

    @classmethod
    def examples_of(cls, rows: list[Row], tagged: Tagged, codec: Codec) -> list[Example]:
        """Rows without known tags give no example."""
        known, pairs = set(codec.frames.tags if codec.frames else ()), zip(rows, tagged, strict=True)
        return [cls.example(row.sentence, tags, codec) for row, tags in pairs if tags and known.issuperset(tags)]

    def encode(self, rows: list[Row], dev: list[Row]) -> tuple[Codec, list[Example], list[Example]]:
        tokenizer, (self.frames, tagged) = self.tokenizer(rows), Frames.fit(rows)
        codec, self.learnt["inexpressible"] = Codec(tokenizer, self.frames), check_expressible(rows, tagged)
        if self.WRITES:
            network.check_reproducible(rows, codec)
        watched = self.examples_of(dev, [self.frames.encode(row) for row in dev], codec)
        if not watched:
            raise UserError("the frames of the training set express no dev row: use --target canonical")
        if len(watched) < len(dev):
            notice(f"training's frames cannot express {len(dev) - len(watched)} of the {len(dev)} dev rows watched")
        return codec, self.examples_of(rows, tagged, codec), watched

    def save(self, folder: Path) -> None:
        write_json(folder / "frames.json", asdict(self.frames))


class Parser(t5_canonical.Parser):
    def open(self) -> None:
        super().open()
        try:
            self.frames = self.codec.frames = Frames(**read_json(self.folder / "frames.json"))
        except TypeError as error:
            raise UserError(f"{self.folder / 'frames.json'} is damaged") from error

    def limit(self, source: Sequence[int]) -> int:
        return self.max_length or 2 * len(source) + 8

    def room(self, sources: list[Sequence[int]]) -> tuple[list[int], int]:
        lengths, room = super().room(sources)
        return lengths, room // 4  # most rows come near their limit

    def run(self, sentences: Sequence[str], sources: list[Sequence[int]]) -> list[Output]:
        return self.copy_and_tag(self.model, sentences, sources) if self.constrain else super().run(sentences, sources)

    def text(self, tokens: list[int]) -> str:
        return self.frames.decode(*self.codec.separate(tokens))

    def from_scores(self, sentence: str, scores: list[list[float]]) -> Output:
        words = data.words(sentence)
        return Output(self.frames.decode(words, self.frames.best(words, scores, self.constrain)), False)

    def copy_and_tag(self, model: T5, sentences: Sequence[str], sources: Sequence[Sequence[int]]) -> list[Output]:
        """The frames decoder under constraint: it must copy the sentence's words in order, and chooses only tags."""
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

    def review(self, verdicts: list[Verdict]) -> tuple[list[Verdict], Result]:
        """Which misses are the target's fault, and not the model's."""
        misses, known = [verdict for verdict in verdicts if verdict.cause], set(self.frames.tags)
        golds = (self.frames.encode(miss.row) for miss in misses)
        written = (self.frames.encode(miss.row._replace(lf=miss.prediction)) for miss in misses)
        dropped, lost = self.record.get("inexpressible", 0), sum(not tags or not known >= set(tags) for tags in golds)
        broken = sum(not tags or (len(tags) > 1 and not whole(tags)) for tags in written)
        remarks = {
            f"This run's frames cannot express {lost:,} gold LFs: they are misses.": lost,
            f"Training left out {dropped:,} rows that frames cannot express.": dropped,
            f"{broken:,} outputs are no whole graph.": broken,
            "--arch grammar covers more structures.": lost or dropped or (broken and self.constrain),
        }
        caveat = " ".join(remark for remark, count in remarks.items() if count)
        return verdicts, {"inexpressible": lost, "no_whole_graph": broken, "caveat": caveat}
