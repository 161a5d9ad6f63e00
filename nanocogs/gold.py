"""Which rows are scored, by which metric, and whether the run may be scored on them."""

from collections.abc import Sequence
from dataclasses import replace

import data
from data import Row, Source
from nanocogs import plugins, runs
from nanocogs.cli import UserError, counted, notice
from nanocogs.scores import Gold
from nanocogs.settings import Metric, Options, Selection

LONG_JOB = 2000  # rows


def gold_for(run: runs.Run, options: Options) -> Gold:
    rows, source = plugins.gold_file(options.gold, options.format) if options.gold else _split(run, options)
    metric = choose_metric(rows, options.metric)  # from all of them, before any are left out
    rows = select(rows, options.selection)
    overlap = _overlap(run, rows, source, options.allow_overlap)
    allow_overlap = bool((overlap and source.split != "dev") or run.facts.allow_overlap)
    if run.settings.nonce:
        source = replace(source, name=f"{source.name} with made-up words")
    return Gold(source, metric, plugins.rewritten(rows, run.settings), options.selection, overlap, allow_overlap)


def first_look(gold: Gold, is_slow: bool) -> Gold | None:
    """Of very many rows, the fixed sample that --limit would take, with about 100 rows in all."""
    if not is_slow or len(gold.rows) <= LONG_JOB:
        return None
    limit = max(1, 100 // len({row.kind for row in gold.rows}))
    notice(f"{len(gold.rows):,} rows can take hours, so a sample comes first. --limit 50 stops at a larger one")
    source = gold.source.but(f"This is only a first look: all {len(gold.rows):,} rows are being decoded now.")
    rows = data.sample(list(gold.rows), limit)
    return replace(gold, source=source, rows=rows, selection=replace(gold.selection, limit=limit), overlap=0)


def dataset_for(run: runs.Run, options: Options) -> data.Dataset:
    return data.find(options.data, given=options.format) if options.data else run.dataset(options.format)


def usual_split(dataset: data.Dataset) -> str:
    return "test" if dataset.has("test") and not dataset.has("gen") else "gen"


def _split(run: runs.Run, options: Options) -> tuple[list[Row], Source]:
    dataset = dataset_for(run, options)
    split = options.split or usual_split(dataset)
    rows = dataset.rows(split)
    source = dataset.describe(split, trained_on=not options.data)
    if not options.data and source.checksum != run.facts.data["checksums"].get(split):
        source = source.but(f"Its {split} file has changed since this run was trained.")
    return rows, source


def choose_metric(rows: Sequence[Row], asked: Metric) -> Metric:
    """`auto` is semantic where gold's numbers are variables, and else string."""
    if asked.name in ("semantic", "string"):
        return asked
    share = data.share_of_lfs(rows)
    if asked.name == "f1":
        if share < 0.5:
            raise UserError("--metric f1 needs logical forms with variables, and gold has other outputs")
        return asked
    if 0.5 <= share < 0.9:
        advice = "choose --metric semantic or string"
        raise UserError(f"numbers link conjuncts in only {share:.0%} of gold's rows: {advice}")
    return replace(asked, name="semantic" if share >= 0.9 else "string")


def select(rows: list[Row], selection: Selection) -> list[Row]:
    """Apply --category, --skip and --limit."""
    known = sorted({row.kind for row in rows})
    if unknown := [name for name in selection.category or [] if name not in known]:
        raise UserError(f"no category {unknown[0]!r} here; there are {', '.join(known)}")
    skipped = set(map(id, data.sample(rows, selection.skip or 0)))  # two rows may be equal
    kept = [row for row in rows if row.kind in (selection.category or known) and id(row) not in skipped]
    if not kept:
        raise UserError(f"--skip {selection.skip} leaves no rows")
    return data.sample(kept, selection.limit)


def _overlap(run: runs.Run, rows: list[Row], source: Source, allowed: bool) -> int:
    """Count the rows that the run was trained on. They need --allow-overlap, unless training has allowed these."""
    seen = runs.trained_on(run)
    if not run.is_there():
        raise UserError(f"{run.home} was replaced by another run just now, so score it again")
    allowed |= source.split == "dev"  # its score is no claim about generalization
    is_its_own = source.checksum in map(run.facts.data["checksums"].get, ("test", "gen"))
    if seen is None and not (allowed or is_its_own):
        raise UserError(f"{run.home}'s training rows are gone, so these may be among them; --allow-overlap scores them")
    hashes = runs.sentence_hashes(row.sentence for row in rows)
    leaked = [row.sentence for row, key in zip(rows, hashes, strict=True) if key in (seen or ())]
    allowed |= is_its_own and run.facts.allow_overlap is not False  # the oldest records do not say
    if leaked and not allowed:
        some = f"{len(leaked):,} of these {counted(len(rows), 'row')}, such as {leaked[0]!r}"
        raise UserError(f"{run.home} was trained on {some}; --allow-overlap scores them all the same")
    return len(leaked)
