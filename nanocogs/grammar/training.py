"""--arch grammar: read the rules off the training pairs, and write them as a run."""

import time
from collections import Counter
from dataclasses import fields, replace

import data
from nanocogs.cli import RANK, UserError, notice, processor
from nanocogs.files import tsv, write_json, write_text
from nanocogs.grammar.induction import learn
from nanocogs.logical_form import distinct
from nanocogs.runs import Run
from nanocogs.settings import Recipe

_OF_NETWORKS = {field.name for field in fields(Recipe)} - {"seed"} | {
    "max_tokens",
    "save_every",
    "tensorboard",
    "snapshots",
}


def train(run: Run, dataset: data.Dataset, device: object) -> None:
    if idle := sorted(name.replace("_", "-") for name in _OF_NETWORKS & run.settings.job.given):
        notice(f"a grammar is counted, so it has no use for --{', --'.join(idle)}")
    if RANK != 0:
        return
    started = time.monotonic()
    given, _ = run.take_rows(dataset, with_dev=False)
    if not data.has_lfs(given):
        raise UserError(f"--arch grammar needs logical forms with variables, and {dataset.name} has other outputs")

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

    run.notation = replace(run.notation, inputs="words")
    run.more |= {"rules": grammar.listing(), "no_rule": dict(failed), "outvoted": len(outvoted)}
    run.facts = replace(run.facts, hardware=processor(), device="cpu", threads=1, processes=1, examples_seen=len(rows))
    run.facts.seconds = round(time.monotonic() - started, 1)
    run.finish()
