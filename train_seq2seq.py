"""Experiment 2: fine-tune T5 to turn sentences into logical forms.

    python train_seq2seq.py --size base                  the paper's recipe
    torchrun --nproc-per-node 4 train_seq2seq.py ...     the same updates, shared among processes

--arch, --head and --target choose another kind of parser, which has its own recipe: see docs/training.md.
"""

import argparse
from dataclasses import asdict
from pathlib import Path

import data
import systems
import training_run
from cli import Argv, Flags, command, moved, number, settings
from reader import Format
from systems import Spec
from training_run import Options

__getattr__ = moved("train_seq2seq")


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    add, which = flags.add_argument, flags.add_mutually_exclusive_group()
    archs, heads, targets = (list(dict.fromkeys(column)) for column in zip(*systems.SYSTEMS, strict=True))
    which.add_argument("--size", choices=("tiny", "small", "base", "large"), help="tiny is not pretrained (small)")
    which.add_argument("--model", metavar="HUB_NAME_OR_DIR", help="any T5 with safetensors weights")
    add("--arch", choices=archs, default="t5", help="the kind of model (t5)")
    add("--head", choices=heads, default="decoder", help="tagger implies frames (decoder)")
    add("--target", choices=targets, help="what the model writes (verbatim)")
    add("--init", choices=("pretrained", "random"), help="where the weights start (pretrained)")
    add("--trim-vocab", action=argparse.BooleanOptionalAction, help="a smaller softmax (on, except for verbatim)")
    add("--nonce", action="store_true", help="replace the held-out words by made-up ones in every split")
    add("--expose", metavar="FILE", help="sentences without LFs, to be learnt as strings before the pairs")
    add("--expose-steps", type=number(int, 1), metavar="N", help="of that stage (or else it has the pairs' schedule)")
    add("--position-lr", type=number(float, 1e-12), help="peak learning rate of the relative position tables")
    add("--snapshots", action="store_true", help="keep the weights of each dev check, for evaluate.py --step")
    training_run.add_flags(flags, "recogs_v1")
    args = flags.parse_args(argv)
    vars(args).update(asdict(systems.settle(settings(Spec, args))))
    return args


@command
def main(argv: Argv = None) -> None:
    args = parse_flags(argv)
    spec, options = settings(Spec, args), settings(Options, args)
    dataset = data.find(args.data, "recogs_v1", Format.of(args))
    trainer = systems.module(spec).Trainer(spec, dataset, options)  # all that can be refused is refused here
    folder = args.out or Path("runs") / spec.folder_name(dataset.name, options.seed)
    with training_run.open_run(folder, "parser", trainer.flags(), dataset, options) as record:
        if not record["finished"]:
            trainer.train(folder, record)


if __name__ == "__main__":
    main()
