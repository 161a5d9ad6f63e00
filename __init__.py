"""nanocogs as a library: see docs/api.md. Importing it loads no torch.

Nothing here prints, writes into a run folder or changes the process. A user's mistake raises `UserError`.
"""

import builtins
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

# Our files say `import data`, so that they run as scripts. As parts of this package they each get an `import` of their
# own, in which `data` means nanocogs.data. So the user's data.py, or Hugging Face's evaluate, never meets ours.
_OURS = {path.stem for path in Path(__file__).parent.glob("[!_]*.py")} | {"systems"}


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    if level or name.partition(".")[0] not in _OURS:
        return builtins.__import__(name, globals, locals, fromlist, level)
    return builtins.__import__(name, {"__package__": __name__}, None, fromlist, 1)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        super().exec_module(module)

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{__name__}.") else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Loader)
__all__ = ["Dataset", "LanguageModel", "Parser", "Row", "Score", "UserError", "dataset", "load", "score"]

if TYPE_CHECKING:  # what editors and type checkers see; at run time, each name is imported when it is first used
    from .api import Dataset, LanguageModel, Parser, Score, dataset, load, score  # type: ignore[import-not-found]
    from .cli import UserError  # type: ignore[import-not-found]
    from .data import Row  # type: ignore[import-not-found]
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.api"), name)


def __dir__() -> list[str]:
    return __all__
