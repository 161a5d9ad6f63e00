"""The `nanocogs` command of an installed copy."""

import sys
from importlib import import_module

COMMANDS = ("train-mlm", "train-seq2seq", "evaluate", "surprisal", "probes", "splits", "report")


def main() -> None:
    name, usage = "".join(sys.argv[1:2]), f"nanocogs {' | '.join(COMMANDS)} [--help]"
    if name in ("-h", "--help"):
        return print(f"usage: {usage}")
    if name not in COMMANDS:
        sys.exit(f"error: {f'no command {name!r}' if name else 'no command'}; usage: {usage}")
    sys.argv[:2] = [f"nanocogs {name}"]
    import_module(f"{__package__}.{name.replace('-', '_')}" if __package__ else name.replace("-", "_")).main()


if __name__ == "__main__":
    main()
