"""Choose the examples from train that stand before a sentence. Nothing here sees that sentence's gold."""

import random
from collections import defaultdict
from collections.abc import Sequence

from data import Row, sentence_key
from nanocogs.cli import UserError

INSTRUCTION = "Translate the last input as in the examples. Reply with its output, and nothing else."
INPUT = "Input:"


class Pool:
    """Train, with each sentence once. ReCOGS repeats them with other numbers."""

    def __init__(self, train: Sequence[Row]) -> None:
        self.rows = {sentence_key(row.sentence): row for row in train}
        self.keys = list(self.rows)
        self.with_word = defaultdict(list)
        for key in self.keys:
            for word in set(key.split()):
                self.with_word[word].append(key)

    def choose(self, sentence: str, shots: int, cover: bool, seed: int) -> list[Row]:
        """They follow from the seed and the sentence, so a row has the same ones in any sample."""
        own = sentence_key(sentence)
        rng = random.Random(f"{seed} {own}")
        covering = self._cover(own, rng) if cover else []
        drawn = rng.sample(self.keys, min(shots + 1, len(self.keys)))  # one to spare, as `own` may be drawn
        chosen = [key for key in dict.fromkeys(covering + drawn) if key != own]
        if len(chosen) < shots:
            raise UserError(f"--shots {shots} is too many: train has only {len(chosen):,} other sentences")
        return [self.rows[key] for key in reversed(chosen[:shots])]  # the rarest word's stands next to the sentence

    def _cover(self, own: str, rng: random.Random) -> list[str]:
        """A sentence for each word that those so far lack. The rarest word comes first, in case the shots run out."""
        chosen = []
        covered = set()
        for word in sorted(own.split(), key=lambda word: len(self.with_word[word])):
            if word in covered:
                continue
            if others := [key for key in self.with_word[word] if key != own]:
                chosen.append(rng.choice(others))
                covered.update(chosen[-1].split())
        return chosen


def prompt(sentence: str, examples: Sequence[Row]) -> str:
    solved = [f"{INPUT} {row.sentence}\nOutput: {row.lf}" for row in examples]
    return "\n\n".join([INSTRUCTION, *solved, f"{INPUT} {sentence}\nOutput:"])
