"""--target frames: a tag for each word, which tags.py explains.

A tagger gives the tags. A decoder writes the sentence again, with one of T5's spare tokens after each node's word.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from torch import Tensor

import data
import evaluate
from data import EOS, IGNORE, PAD, Codec, Example, Row
from model import generate, pad
from nanocogs import parsing, plugins
from nanocogs.cli import RANK, UserError, counted, notice
from nanocogs.files import read_json, write_json
from nanocogs.logical_form import distinct
from nanocogs.parsers.tags import NO_NODE, Frames, whole
from nanocogs.parsers.word_level import SENTINELS
from nanocogs.parsing import Output
from nanocogs.scores import Score, Verdict
from nanocogs.settings import Decoding, Recipe

Scores = list[list[float]]  # for each word, the log-probability of each tag


class Target(data.Target):
    recipe = Recipe(epochs=3, lr=5e-4, batch_size=32, warmup=0.04, like_lengths=True)

    @cached_property
    def frames(self) -> Frames:
        try:
            return Frames(**read_json(self.folder / "frames.json"))
        except TypeError as error:
            raise UserError(f"{self.folder / 'frames.json'} is damaged") from error

    @cached_property
    def sentinels(self) -> dict[str, str]:
        """What a decoder writes for each tag. A word that is no node gets nothing."""
        tags = [tag for tag in self.frames.tags if tag != NO_NODE]
        if len(tags) > len(SENTINELS):
            raise UserError(f"these LFs need {len(tags)} tags, and a decoder has {len(SENTINELS)}: use --head tagger")
        return dict(zip(tags, SENTINELS, strict=False))

    def fit(self, rows: list[Row]) -> list[Row]:
        if not self.notation.lfs:
            raise UserError("--target frames needs logical forms with variables, and this data has other outputs")
        rows = distinct(rows)
        self.frames, tagged = Frames.fit(rows)
        self.fitted = dict(zip(rows, tagged, strict=True))
        if lost := [row.sentence for row in rows if self.fitted[row] is None]:
            message = f"frames cannot express {len(lost):,} of {len(rows):,} distinct training LFs, as for {lost[0]!r}"
            if 2 * len(lost) > len(rows):
                raise UserError(f"{message}: use --target canonical or --arch grammar")
            notice(f"{message}; they are left out")
        self.learnt |= {"inexpressible": len(lost), "tags": len(self.frames.tags)}
        if self.notation.inputs == "as written":  # a punctuation mark is a word, with a tag of its own
            self.notation = replace(self.notation, inputs="words")
        if RANK == 0:
            write_json(self.folder / "frames.json", asdict(self.frames))
        return rows

    def encode(self, row: Row) -> str:
        """Only the words. `examples` adds the tags, which have no spelling."""
        return " ".join(data.words(row.sentence)) if self.settings.head == "decoder" else ""

    def examples(self, rows: list[Row], codec: Codec) -> list[Example]:
        """A row that training's tags cannot express gives none."""
        examples = []
        for row in rows:
            tags = self.fitted[row] if row in self.fitted else self.frames.encode(row)
            if not tags or not set(tags) <= set(self.frames.tags):
                continue
            source = codec.source(row.sentence)
            if self.settings.head == "tagger":
                labels = dict(zip(starts(row.sentence, codec), map(self.frames.tags.index, tags), strict=True))
                examples.append(Example(source, [labels.get(i, IGNORE) for i in range(len(source))]))
            else:
                pairs = zip(data.words(row.sentence), tags, strict=True)
                pieces = [piece for word, tag in pairs for piece in (word, self.sentinels.get(tag)) if piece]
                examples.append(Example(source, codec.encode(pieces)))
        if not examples:
            raise UserError("the frames of the training set express no dev row: use --target canonical")
        return examples

    def decode(self, text: str) -> str:
        """From what a decoder wrote without constraints."""
        tag_of = {sentinel: tag for tag, sentinel in self.sentinels.items()}
        words: list[str] = []
        tags: list[str] = []
        for piece in text.replace("<extra_id_", " <extra_id_").replace(">", "> ").split():
            if piece in tag_of and tags and tags[-1] == NO_NODE:
                tags[-1] = tag_of[piece]
            else:  # a word, or a tag with no word of its own, which must not vanish
                words.append(piece)
                tags.append(tag_of.get(piece, NO_NODE))
        return self.frames.decode(words, tags)


def starts(sentence: str, codec: Codec) -> list[int]:
    """Where each word's first token is in the source. That token gets the word's tag."""
    lengths = [len(codec.word(word)) for word in data.words(sentence)]
    prefix = len(codec.source(sentence)) - 1 - sum(lengths)  # if data.input_words adds one
    return list(accumulate(lengths, initial=max(0, prefix)))[:-1]


class Parser(evaluate.Parser):
    """It scores each word's tags, and then takes the best that form an LF."""

    target: Target

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.frames = self.target.frames  # now, while its file is surely that of these weights

    def fingerprint(self) -> object:
        return super().fingerprint(), self.frames

    def write(self, sentences: Sequence[str], decoding: Decoding) -> list[Output]:
        parsing.refuse_other_rules(decoding, "a model of frames")
        if self.run.settings.head == "tagger":
            scores = self.tag(sentences)
        elif decoding.constrain:
            scores = self.copy_and_tag(sentences)
        else:
            return super().write(sentences, decoding)
        frames = self.frames
        outputs = []
        for words, its_scores in zip(map(data.words, sentences), scores, strict=True):
            outputs.append(Output(frames.decode(words, frames.best(words, its_scores, decoding.constrain))))
        return outputs

    def tag(self, sentences: Sequence[str]) -> list[Scores]:
        sources = pad([self.codec.source(sentence) for sentence in sentences]).to(self.machine.device)
        log_p = self.model.logits(self.model.encode(sources)).float().cpu().log_softmax(-1)  # (B, S, tags)
        return [row[starts(sentence, self.codec)].tolist() for sentence, row in zip(sentences, log_p, strict=True)]

    def copy_and_tag(self, sentences: Sequence[str]) -> list[Scores]:
        """A decoder under constraint: it must copy the sentence's words in order, and chooses only tags."""
        frames = self.frames
        sentinels = {tag: self.codec.word(token)[0] for tag, token in self.target.sentinels.items()}
        scores: list[Scores] = [[] for _ in sentences]

        def writer(row: int) -> Generator[int, Tensor, None]:
            """Is sent each step's logits, and yields each step's token."""
            words = data.words(sentences[row])
            pieces = [self.codec.word(word) or self.codec.word("<unk>") for word in words] + [[EOS]]
            logits = yield PAD
            for i, allowed in enumerate(frames.allowed(words)):
                for token in pieces[i]:
                    logits = yield token
                options = [sentinels.get(tag, pieces[i + 1][0]) for tag in frames.tags]  # to go on is to say NO_NODE
                scores[row].append(logits[options].float().log_softmax(0).tolist())
                *_, tag = max(zip(allowed, scores[row][-1], frames.tags, strict=True))
                if tag != NO_NODE:
                    logits = yield sentinels[tag]
            yield EOS

        def rule(logits: Tensor, rows: list[int], outputs: list[list[int]]) -> list[int]:
            return [writers[row].send(its_logits) for row, its_logits in zip(rows, logits, strict=True)]

        writers = [writer(row) for row in range(len(sentences))]
        for each in writers:
            next(each)
        sources = [self.codec.source(sentence) for sentence in sentences]
        model = plugins.narrowed(self.model, self.run.facts.vocabulary and list(sentinels.values()), sources)
        max_lengths = [len(self.codec.source(sentence)) + 2 * len(data.words(sentence)) for sentence in sentences]
        generate(model, sources, max_lengths, rule)
        return scores

    def max_length(self, source: Sequence[int], decoding: Decoding) -> int:
        return decoding.max_length or 2 * len(source) + 8

    def batches(self, sentences: Sequence[str], decoding: Decoding) -> Iterator[list[str]]:
        lengths = [len(self.codec.source(sentence)) for sentence in sentences]
        max_tokens = 2048 if self.machine.device.type == "cpu" else 8192
        for group in data.by_length(lengths, max_tokens):
            yield [sentences[i] for i in group]

    def with_cause(self, verdict: Verdict) -> Verdict:
        return verdict

    def review(self, score: Score) -> Score:
        """Count the misses that are the target's fault, and not the model's."""
        frames = self.frames
        misses = [verdict for verdict in score.verdicts if verdict.cause]
        golds = [frames.encode(miss.row) for miss in misses]
        written = [frames.encode(miss.row._replace(lf=miss.prediction)) for miss in misses]
        lost = sum(not tags or not set(tags) <= set(frames.tags) for tags in golds)
        broken = sum(not tags or (len(tags) > 1 and not whole(tags)) for tags in written)
        if lost:
            caveat = f"This run's frames cannot express {counted(lost, 'gold LF')}; --arch grammar covers more."
            score = score.noting(caveat)
        if left_out := self.target.learnt.get("inexpressible"):
            score = score.noting(f"Training left out {counted(left_out, 'row')} that frames cannot express.")
        if broken:
            score = score.noting(remark=f"In {counted(broken, 'row')}, the tags do not form one connected LF.")
        return (
            super()
            .review(score)
            .noting(inexpressible=lost, no_whole_graph=broken, constrained=score.decoding.constrain)
        )
