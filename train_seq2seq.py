"""Experiment 2: fine-tune a pretrained T5 to turn sentences into logical forms.

    python train_seq2seq.py --size base                    the paper's recipe, which wants a GPU
    python train_seq2seq.py --data FOLDER --seeds 0 1 2    your own pairs
    torchrun --nproc-per-node 4 train_seq2seq.py ...       the same updates, shared among processes

--arch, --head and --target choose another kind of parser, which has its own recipe: see docs/training.md.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import data
import systems
import training_run
from cli import Argv, Flags, UserError, command, moved, notice, number, settings
from reader import Format
from systems import Spec
from training_run import Options, Recipe

# The paper's. AdamW's rate falls linearly to 0, and training stops after three dev checks without a new best.
PAPER = Recipe(epochs=4, lr=3e-4, batch_size=64, dropout=0.1, patience=3)
# Ours, for a small set of your own: on 600 rows, the paper's would make only 40 updates.
SMALL = Recipe(epochs=10, lr=1e-3, batch_size=16, dropout=0.1, keep="last")
__getattr__ = moved("train_seq2seq")  # keeps old imports working: see released.py


@command
def main(argv: Argv = None) -> None:
    args = parse_flags(argv)
    if args.seeds:
        return _train_each_seed(argv, args)
    spec = settings(Spec, args)  # the flags that say which model, as a dataclass
    dataset = data.find(args.data, "recogs_v1", Format.of(args))  # Format: how a user's files are laid out
    folder = args.out or Path("runs") / spec.folder_name(dataset.name, args.seed)
    options = settings(Options, args).in_folder(folder)  # the training flags; with --resume, the old run.json too
    if not spec.is_the_papers:  # anything but plain fine-tuning of a pretrained T5 is in systems/
        return systems.module(spec).Trainer(spec, dataset, options).train_in(folder)

    import torch  # only here, so that a parser which is no network starts without it

    import devices
    import hub
    import t5_load
    import training
    from codec import Codec, check_lengths, check_reproducible, check_t5

    # Load the data.
    device = devices.start(args.device)
    rows, dev_rows = data.train_and_dev(dataset)
    dev_rows, dev_counts = training_run.dev_sample(dataset, dev_rows, device, options)
    if not args.allow_overlap:
        data.refuse_overlap(dataset, rows)
    small = small_recipe(dataset, rows, options)
    recipe = (small or PAPER).with_flags(options)

    # Load T5. If the outputs have characters that its tokenizer lacks, such as {, they become new tokens.
    torch.manual_seed(recipe.seed)
    model = t5_load.load_t5(args.model, dropout_rate=recipe.dropout)
    pretrained_tokenizer = t5_load.load_tokenizer(args.model)
    check_t5(args.model, model.config, pretrained_tokenizer)
    tokenizer = t5_load.with_characters(pretrained_tokenizer, (row.lf for row in rows))
    t5_load.embed_new_tokens(model, pretrained_tokenizer.get_vocab_size(), tokenizer.get_vocab_size())
    model.to(device)

    # Encode the rows as token ids.
    codec = Codec(tokenizer)
    check_reproducible(rows, codec)
    examples = codec.examples(rows)
    dev = codec.examples(dev_rows)
    check_lengths(examples + dev, codec)

    # Train, and save. open_run locks the folder, and yields its run.json as a dict.
    with training_run.open_run(folder, "parser", asdict(spec) | asdict(recipe), dataset, options) as record:
        if record["finished"]:  # --resume of a run that is already done
            return
        record |= training_run.describe(rows)  # how the outputs are written, which decoding must know
        record |= dev_counts
        record["vocabulary"] = None  # the softmax is not trimmed
        record["revision"] = hub.revision(args.model)
        if small:
            record["recipe"] = "small"
        # Save the config and the tokenizer, and choose between fp32 and bf16.
        precision = training_run.begin(folder, record, model, tokenizer, examples, options)
        state = training.train(
            model, examples, dev, recipe, folder, options, precision=precision, save_weights=t5_load.save_weights
        )
        training_run.finish(folder, record, model, tokenizer, state)


def small_recipe(dataset: data.Dataset, rows: list[data.Row], options: Options) -> Recipe | None:
    """The recipe for a user's data of under 10,000 rows, or else None. A resumed run keeps the one it began with."""
    if dataset.benchmark or dataset.name == "builtin" or len(rows) >= 10_000:
        return None
    if options.resumed and options.resumed.get("recipe") != "small":
        return None
    epochs = round(10_000 / len(rows))  # so that it sees about 10,000 examples
    recipe = replace(SMALL, epochs=min(max(SMALL.epochs, epochs), 100))
    if options.patience:  # early stopping needs the best weights
        recipe = replace(recipe, keep="best")
    used = recipe.with_flags(options)
    notice(f"a small set, so not the paper's recipe: {used.epochs} epochs, batches of {used.batch_size}, lr {used.lr}")
    return recipe


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    which = flags.add_mutually_exclusive_group()
    which.add_argument("--size", choices=("tiny", "small", "base", "large"), help="tiny is not pretrained (small)")
    which.add_argument("--model", metavar="HUB_NAME_OR_DIR", help="any T5 with safetensors weights")
    add = flags.add_argument
    add("--seeds", type=number(int, 0, 2**32), nargs="+", metavar="N", help="a run for each; --out is then the parent")
    training_run.add_flags(flags, "recogs_v1", parser=True)

    archs = list(dict.fromkeys(arch for arch, _, _ in systems.SYSTEMS))  # in order, without repeats
    heads = list(dict.fromkeys(head for _, head, _ in systems.SYSTEMS))
    targets = list(dict.fromkeys(target for _, _, target in systems.SYSTEMS))
    add = flags.add_argument_group("beyond the paper (docs/terms.md explains the words)").add_argument
    add("--arch", choices=archs, default="t5", help="the kind of model; cbr is cue-based retrieval (t5)")
    add("--head", choices=heads, default="decoder", help="tagger implies frames (decoder)")
    add("--target", choices=targets, help="the LF as given, in a simpler form, or as word tags (verbatim)")
    add("--init", choices=("pretrained", "random"), help="where the weights start (pretrained)")
    add("--attention", choices=("learnt", "uniform", "none"), help="for cbr: the last two are ablations (learnt)")
    add("--trim-vocab", action=argparse.BooleanOptionalAction, help="a smaller softmax (on, except for verbatim)")
    add("--nonce", action="store_true", help="replace the held-out words by made-up ones in every split")
    add("--expose", metavar="FILE", help="sentences without LFs, to be learnt as strings before the pairs")
    add("--expose-steps", type=number(int, 1), metavar="N", help="of that stage (or else it has the pairs' schedule)")
    args = flags.parse_args(argv)
    if args.seeds and args.seed:
        raise UserError("give --seed or --seeds, and not both")
    spec = systems.settle(settings(Spec, args))  # fills in the defaults that depend on other flags
    vars(args).update(asdict(spec))
    return args


def _train_each_seed(argv: Argv, args: argparse.Namespace) -> None:
    seeds_only = Flags(None)
    seeds_only.add_argument("--seeds", nargs="+")
    _, other_flags = seeds_only.parse_known_args(argv)
    for seed in dict.fromkeys(args.seeds):
        out = [f"--out={args.out / f'seed{seed}'}"] if args.out else []
        main([*other_flags, f"--seed={seed}", *out])


if __name__ == "__main__":
    main()
