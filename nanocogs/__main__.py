"""`python -m nanocogs COMMAND` in a clone, and the `nanocogs` command of an installed copy."""

import sys

from nanocogs import identity

USAGE = "usage: nanocogs train-mlm | train-seq2seq | evaluate | surprisal | probes | splits | prompt | report"


@identity.pinned()
def main() -> None:
    name = "".join(sys.argv[1:2])
    match name:
        case "train-mlm":
            from train_mlm import main as command
        case "train-seq2seq":
            from train_seq2seq import main as command
        case "evaluate":
            from evaluate import main as command
        case "surprisal":
            from nanocogs.surprisal.command import main as command
        case "probes":
            from nanocogs.datasets.probe_files import main as command
        case "splits":
            from nanocogs.datasets.splits import main as command
        case "prompt":
            from nanocogs.prompting.command import main as command
        case "report":
            from nanocogs.report.command import main as command
        case "-h" | "--help":
            return print(USAGE)
        case _:
            sys.exit(f"error: no command {name!r}; {USAGE}")
    sys.argv[:2] = [f"nanocogs {name}"]
    command()


if __name__ == "__main__":
    main()
