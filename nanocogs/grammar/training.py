"""--arch grammar: read the rules off the training pairs, and write them as a run."""

import argparse
import time
from collections import Counter
from pathlib import Path

import data
from nanocogs import runs
from nanocogs.cli import RANK, UserError, notice, processor, refuse_flags
from nanocogs.datasets import nonce
from nanocogs.files import Record, tsv, write_json, write_text
from nanocogs.grammar.induction import learn
from nanocogs.logical_form import distinct

_OF_NETWORKS = "epochs lr batch_size dropout patience max_steps minutes max_tokens save_every tensorboard snapshots"


def train(folder: Path, flags: Record, dataset: data.Dataset, args: argparse.Namespace) -> None:
    refuse_flags(args, "--expose", "needs a network that writes tokens, which a grammar is not")
    if args.target != "verbatim":
        raise UserError(f"--arch grammar cannot write --target {args.target}")
    if idle := [name.replace("_", "-") for name in _OF_NETWORKS.split() if getattr(args, name)]:
        notice(f"a grammar is counted, so it has no use for --{', --'.join(idle)}")
    if RANK != 0:
        return
    started = time.monotonic()
    given = dataset.rows("train")
    if not data.has_lfs(given):
        raise UserError(f"--arch grammar needs logical forms with variables, and {dataset.name} has other outputs")
    if not args.allow_overlap:
        data.refuse_overlap(dataset, {"train": given})

    with runs.start(folder, "parser", flags, dataset, args) as run:
        if run.record["finished"]:
            return
        run.note_training_sentences(given)
        if args.nonce:
            given = nonce.renamed(given, must_change=True)
        rows = distinct(given)
        grammar, no_rule, outvoted = learn(rows)
        failed = Counter(no_rule.values())
        causes = "; ".join(f"{cause}: {count:,}" for cause, count in failed.most_common())
        sentences = [row for row in rows if row.sentence not in grammar.primitives]
        failures = sum(row in no_rule for row in sentences)
        if 2 * failures > len(sentences) or not sentences:
            raise UserError(
                f"{failures:,} of the {len(sentences):,} sentences of {dataset.name} give no rule "
                f"({causes or 'it has only lone words'}). A grammar needs LFs in COGS's or ReCOGS's notation, "
                "with one word for each node; T5 takes any pairs, so leave out --arch grammar"
            )
        write_json(run.folder / "grammar.json", grammar.to_json())
        write_text(run.folder / "rules.txt", grammar.text())
        notice(f"{len(grammar.listing())} rules, which {run.home / 'rules.txt'} lists")

        if no_rule:
            notice(f"{len(no_rule):,} of {len(rows):,} distinct rows gave no rule ({causes})")
        if outvoted:
            notice(f"{len(outvoted):,} of {len(rows):,} distinct rows disagree with the rest")
        if left_out := no_rule | outvoted:
            listed = [(i, row.sentence, row.lf, left_out[row]) for i, row in enumerate(given, 1) if row in left_out]
            write_text(run.folder / "disagreements.tsv", tsv([("row", "sentence", "lf", "cause"), *listed], guard=True))
            notice(f"they are left out of the grammar, and listed in {run.home / 'disagreements.tsv'}")

        run.record |= data.describe(given) | {"inputs": "words", "random_variables": False}
        run.record |= {"hardware": processor(), "device": "cpu", "threads": 1, "processes": 1}
        run.record |= {"rules": grammar.listing(), "no_rule": dict(failed), "outvoted": len(outvoted)}
        run.finish(examples_seen=len(rows), seconds=round(time.monotonic() - started, 1))
