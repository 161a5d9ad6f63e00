"""Puts the six scripts into the wheel's package, since names such as `data` and `evaluate` must not be global.

In a clone they are at the top, and files say `import data`. In the wheel that becomes `from nanocogs import data`.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SIX = "data", "evaluate", "model", "t5_load", "train_mlm", "train_seq2seq"


def packaged(source: str) -> str:
    names = "|".join(SIX)
    source = re.sub(rf"(?m)^( *)import ({names})\b", r"\1from nanocogs import \2", source)
    return re.sub(rf"(?m)^( *)from ({names}) import\b", r"\1from nanocogs.\2 import", source)


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # the clone itself is used
            return
        root = Path(self.root)
        places = {root / f"{name}.py": f"nanocogs/{name}.py" for name in SIX}
        places |= {path: path.relative_to(root).as_posix() for path in root.glob("nanocogs/**/*.py")}
        self.scratch = tempfile.TemporaryDirectory()
        for path, place in places.items():
            copy = Path(self.scratch.name, place)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(packaged(path.read_text("utf-8")), "utf-8")
            build_data["force_include"][str(copy)] = place
