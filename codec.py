"""Between text and token ids: how a parser sees a sentence, and each kind of target."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tokenizers import Tokenizer

from cli import UserError
from data import Row, words
from logical_form import squeeze
from model import EOS, PAD, T5Config
from t5_load import SENTINELS

if TYPE_CHECKING:
    from targets import Frames

MAX_SOURCE, MAX_TARGET = 1024, 2048  # tokens in a sentence, and in an output that is trained on


class Example(NamedTuple):
    """A row as token ids."""

    source: Sequence[int]
    target: Sequence[int]

    @property
    def length(self) -> int:
        return max(len(self.source), len(self.target))


@dataclass
class Codec:
    tokenizer: Tokenizer
    frames: "Frames | None" = None
    known: dict[str, list[int]] = field(default_factory=dict)  # T5 tokenizes word by word, and the words are few

    def word(self, word: str) -> list[int]:
        if word not in self.known:
            self.known[word] = self.tokenizer.encode(word, add_special_tokens=False).ids or [self.id("<unk>")]
        return self.known[word]

    def id(self, token: str) -> int:
        if (found := self.tokenizer.token_to_id(token)) is None:
            raise UserError(f"the tokenizer is not T5's: it has no {token}")
        return found

    def encode(self, pieces: Sequence[str]) -> Sequence[int]:
        return array("i", [token for word in pieces for token in self.word(word)] + [EOS])  # half a list's size

    def source(self, sentence: str) -> Sequence[int]:
        return self.encode(words(sentence))

    def examples(self, rows: Sequence[Row]) -> list[Example]:
        """With each output as the row has it."""
        return [Example(self.source(row.sentence), self.encode(row.lf.split())) for row in rows]

    def starts(self, sentence: str) -> list[int]:
        """Where each word's first token is in the source. That token gets the word's tag."""
        starts = [0]
        for word in words(sentence):
            starts.append(starts[-1] + len(self.word(word)))
        return starts[:-1]

    def text(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False)

    def reproduces(self, word: str) -> bool:
        return squeeze(self.text(self.word(word))) == word

    def sentinels(self) -> dict[str, str]:
        """The decoder writes each tag as one of T5's spare tokens. A word that is no node gets none."""
        from targets import NO_NODE

        tags = [tag for tag in self.frames.tags if tag != NO_NODE] if self.frames else []
        if len(tags) > len(SENTINELS):
            raise UserError(f"these LFs need {len(tags)} tags, and a decoder has {len(SENTINELS)}: use --head tagger")
        return dict(zip(tags, SENTINELS, strict=False))

    def interleave(self, sentence: str, tags: Sequence[str]) -> list[str]:
        """The frames target of a decoder: the sentence again, with a tag after each word that is a node."""
        sentinels = self.sentinels()
        pairs = zip(words(sentence), tags, strict=True)
        return [piece for word, tag in pairs for piece in (word, sentinels.get(tag)) if piece]

    def separate(self, ids: Sequence[int]) -> tuple[list[str], list[str]]:
        """The words and tags in what a frames decoder wrote."""
        from targets import NO_NODE

        tag_of = {sentinel: tag for tag, sentinel in self.sentinels().items()}
        written: list[str] = []
        tags: list[str] = []
        for piece in self.text(ids).replace("<extra_id_", " <extra_id_").replace(">", "> ").split():
            if piece in tag_of and tags and tags[-1] == NO_NODE:
                tags[-1] = tag_of[piece]
            else:  # a word, or a tag with no word of its own, which must not vanish
                written.append(piece)
                tags.append(tag_of.get(piece, NO_NODE))
        return written, tags


def check_t5(name: str, config: T5Config, tokenizer: Tokenizer, tagger: bool = False) -> None:
    """Refuse a model that training cannot start from."""
    if config.num_tags and not tagger:
        raise UserError(f"{name} is a tagger, which has no decoder")
    special = Codec(tokenizer).id("<pad>"), Codec(tokenizer).id("</s>")
    if special != (PAD, EOS) or tokenizer.get_vocab_size() > config.vocab_size:
        raise UserError(f"the tokenizer of {name} does not fit a T5 of its config.json")


def check_reproducible(rows: list[Row], codec: Codec) -> None:
    """If the tokenizer turned a word of the outputs into <unk>, no output with it could be right."""
    texts = [" ".join(words(row.sentence)) if codec.frames else row.lf for row in rows]
    for word in sorted({word for text in texts for word in text.split()}):
        if not codec.reproduces(word):
            row = next(row for row, text in zip(rows, texts, strict=True) if word in text.split())
            raise UserError(f"the tokenizer cannot reproduce {word!r}, in the training row {row.sentence!r}")


def check_lengths(examples: list[Example], codec: Codec) -> None:
    for source, target in examples:
        if len(source) > MAX_SOURCE or len(target) > MAX_TARGET:
            size = f"{len(source):,} tokens and its output {len(target):,}"
            limits = f"the limits are {MAX_SOURCE:,} and {MAX_TARGET:,}"
            raise UserError(f"the row {codec.text(source)[:40]!r}... has {size}; {limits}")
