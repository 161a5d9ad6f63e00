"""--nonce: made-up words in place of those that COGS's lexical categories hold out, so pretraining cannot know them."""

import re

from data import Row
from nanocogs.cli import UserError

NONCE = {
    "hedgehog": "vorpnick", "cockroach": "zindlet", "shark": "thramp", "cobra": "glusk", "hippo": "plovit",
    "Lina": "Quenzo", "Charlie": "Drafnel", "Paula": "Yorvik",
    "crawl": "snerf", "crawled": "snerfed", "bake": "frull", "baked": "frulled", "bless": "trosk",
    "blessed": "trosked", "shatter": "klimmer", "shattered": "klimmered", "ship": "brelt", "shipped": "brelted",
    "squeeze": "dwarp", "squeezed": "dwarped", "teleport": "mofflish", "teleported": "mofflished",
}  # fmt: skip
_HELD_OUT_WORD = re.compile(rf"\b({'|'.join(NONCE)})\b")


def renamed(rows: list[Row], must_change: bool = False) -> list[Row]:
    def made_up(text: str) -> str:
        return _HELD_OUT_WORD.sub(lambda found: NONCE[found[0]], text)

    new = [Row(made_up(row.sentence), made_up(row.lf), row.category) for row in rows]
    if must_change and new == rows:
        raise UserError("--nonce: this data has none of COGS's held-out words")
    return new
