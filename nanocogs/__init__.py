"""nanocogs as a library: see docs/api.md. Importing it loads no torch.

Nothing here prints, writes into a run folder or changes the process. A user's mistake raises `UserError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Dataset", "LanguageModel", "Parser", "Row", "Score", "UserError", "dataset", "load", "score"]

if TYPE_CHECKING:
    from data import Row
    from nanocogs.api import Dataset, LanguageModel, Parser, Score, dataset, load, score
    from nanocogs.cli import UserError
else:

    def __getattr__(name: str) -> Any:
        """The six scripts import this package, and the API imports them. So it waits until it is first used."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("nanocogs.api"), name)
