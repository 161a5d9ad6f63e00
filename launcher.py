"""The `nanocogs` command of an installed copy. It runs our scripts as scripts, with their folder first on the path."""

import runpy
import sys
from pathlib import Path

COMMANDS = ("train-mlm", "train-seq2seq", "evaluate", "surprisal", "probes", "report")


def main() -> None:
    name, usage = "".join(sys.argv[1:2]), f"nanocogs {' | '.join(COMMANDS)} [--help]"
    if name in ("-h", "--help"):
        return print(f"usage: {usage}")
    if name not in COMMANDS:
        sys.exit(f"error: {f'no command {name!r}' if name else 'no command'}; usage: {usage}")
    folder = Path(__file__).parent
    sys.path.insert(0, str(folder))
    del sys.argv[1]
    runpy.run_path(str(folder / f"{name.replace('-', '_')}.py"), run_name="__main__")


if __name__ == "__main__":
    main()
