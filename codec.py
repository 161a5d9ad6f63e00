"""Between text and token ids: how a parser sees a sentence, and each kind of target."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field

from tokenizers import Tokenizer

from cli import UserError
from data import words
from logical_form import squeeze
from model import EOS
from t5_load import SENTINELS
from targets import NO_NODE, Frames


@dataclass
class Codec:
    tokenizer: Tokenizer
    frames: Frames | None = None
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
        tags = [tag for tag in self.frames.tags if tag != NO_NODE] if self.frames else []
        if len(tags) > len(SENTINELS):
            raise UserError(f"these LFs need {len(tags)} tags, and a decoder has {len(SENTINELS)}: use --head tagger")
        return dict(zip(tags, SENTINELS, strict=False))

    def interleave(self, sentence: str, tags: Sequence[str]) -> list[str]:
        """The frames target of a decoder: the sentence again, with a tag after each word that is a node."""
        sentinels = self.sentinels()
        return [
            piece
            for word, tag in zip(words(sentence), tags, strict=True)
            for piece in (word, sentinels.get(tag))
            if piece
        ]

    def separate(self, ids: Sequence[int]) -> tuple[list[str], list[str]]:
        """The words and tags in what a frames decoder wrote."""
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
