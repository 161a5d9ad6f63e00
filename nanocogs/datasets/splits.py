"""Make a new data set from an old one, as a folder that every command takes as --data. See docs/data.md.

python -m nanocogs splits --data cogs --out data/a --hold-out recipient --max-depth 1   move these rows to gen
python -m nanocogs splits --data recogs_v1 --out data/b --sample 50000      add pairs from the induced grammar
python -m nanocogs splits --data recogs_v1 --out data/c --verb-attach 0.5   give half the ambiguous PPs to the verb
python -m nanocogs splits --data recogs_v1 --out data/fair --fair           the fairer benchmark
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import filelock

import data
from data import Row, parse
from evaluate import graph
from nanocogs import scores
from nanocogs.cli import Argv, Flags, UserError, command, counted, notice, number, pick
from nanocogs.datasets import attachment
from nanocogs.datasets.folders import MADE
from nanocogs.datasets.sampling import KINDS, Drawn, Sampler
from nanocogs.downloads import SPLITS
from nanocogs.files import Format, Record, tsv, write_json, write_text
from nanocogs.logical_form import distinct

MAX_SAMPLE = 1_000_000
MAX_DEPTH = 50
FAIR_DEPTH = 2  # if training goes deeper, one more level does not fit into the fair lengths
FAIR_LENGTHS = range(14, 19)  # in words
FAIR_ROWS = 100  # of each length in each category
FAIR_EXPOSURE = 20_000
_UNFINISHED = ".splits.part"  # a file in the new folder, while that is written
_FILES = MADE, "exposure.txt", "exposure-familiar.txt", "gen.tsv", "test.tsv", "dev.tsv"  # and last, train.tsv
Splits = dict[str, list[Row]]
_Tests = dict[str, Callable[[str], bool]]  # each held-out category, with the test of whether an LF belongs to it


@dataclass(frozen=True)
class Plan:
    """The flags that say what is made. splits.json records them."""

    hold_out: list[str] | None = None
    max_depth: int | None = None
    sample: int = 0
    sample_depth: int = 12
    exposure: int = 0
    verb_attach: float | None = None
    fair: bool = False
    seed: int = 0


# ---------------------------------------------------------------- the fairer gen


def fair_gen(sampler: Sampler, barred: _Tests) -> list[Row]:
    """Each category is new in one way, or in none, and all have the same lengths."""
    trained = dict(sampler.deepest)

    def category(name: str, news: str) -> Iterator[Row]:
        tests = {path: test for path, test in barred.items() if not path.startswith(f"{news}_depth_over_")}
        limits = {kind: depth + 3 if kind == news else depth for kind, depth in trained.items()}
        lacking = Counter(dict.fromkeys(FAIR_LENGTHS, FAIR_ROWS))

        def keep(drawn: Drawn) -> bool:
            is_new = {"nothing": True, "place": drawn.new_place} | {k: drawn.depths[k] > trained[k] for k in trained}
            return lacking[len(drawn.row.sentence.split())] > 0 and is_new[news] and not _held_out(drawn.row, tests)

        for row in islice(sampler.rows(limits, news == "place", keep, chains=1), lacking.total()):
            lacking[len(row.sentence.split())] -= 1
            yield row._replace(category=name)

    categories = {"familiar": "nothing", "modifier_in_new_place": "place"}  # with what is new in each
    categories |= {f"deeper_{kind}": kind for kind in trained if 0 < trained[kind] <= FAIR_DEPTH}
    return [row for name, news in categories.items() for row in category(name, news)]


# ---------------------------------------------------------------- holding out


def has_path(edges: list[tuple[str, str, str]], roles: list[str], start: str | None = None) -> bool:
    """A role stands for its kinds too: `nmod` for `nmod.on`."""
    return not roles or any(
        has_path([*edges[:i], *edges[i + 1 :]], roles[1:], y)
        for i, (role, x, y) in enumerate(edges)
        if start in (None, x) and f"{role}.".startswith(f"{roles[0]}.")
    )


def _tests(paths: list[str] | None, max_depth: int | None) -> _Tests:
    def has(roles: list[str], lf: str) -> bool:
        return has_path(graph(parse(lf)).edges, roles)

    def too_deep(kind: str, limit: int, lf: str) -> bool:
        return scores.depths(lf).get(kind, 0) > limit

    tests: _Tests = {path: partial(has, path.split(">")) for path in map(data.squeeze, paths or [])}
    if max_depth is not None:
        tests |= {f"{kind}_depth_over_{max_depth}": partial(too_deep, kind, max_depth) for kind in KINDS.values()}
    return tests


def _held_out(row: Row, tests: _Tests) -> list[str]:
    return [name for name, test in tests.items() if test(row.lf)]


def hold_out(splits: Splits, tests: _Tests) -> tuple[Splits, int]:
    """Also says how many rows of gen were dropped, as they have a word that train then lacks."""
    moved: dict[str, Row] = {}
    matched = Counter[str]()
    for row in [*splits["train"], *splits.get("dev", []), *splits.get("test", [])]:
        names = _held_out(row, tests)
        matched.update(names)
        if names:
            category = names[0] + row.category.removeprefix(row.kind)
            moved.setdefault(data.sentence_key(row.sentence), row._replace(category=category))
    for name in tests:
        if "_depth_over_" not in name and not matched[name]:
            roles = {role for row in distinct(splits["train"]) for role, _, _ in graph(parse(row.lf)).edges}
            raise UserError(f"--hold-out {name} matches no row; the roles are {', '.join(sorted(roles))}")
    if any("_depth_over_" in name for name in tests) and not any("_depth_over_" in name for name in matched):
        raise UserError("--max-depth matches no row: none is deeper")
    kept = {}
    for split, rows in splits.items():
        kept[split] = [row for row in rows if data.sentence_key(row.sentence) not in moved]
        if split != "gen" and not any(parse(row.lf) for row in kept[split]):
            raise UserError(f"every sentence of {split} would be held out")
    vocabulary = {word.lower() for row in kept["train"] for word in data.words(row.sentence)}
    gen = [*kept.get("gen", []), *moved.values()]
    kept["gen"] = [row for row in gen if vocabulary.issuperset(data.words(row.sentence.lower()))]
    if lost := {row.kind for row in moved.values()} - {row.kind for row in kept["gen"]}:
        raise UserError(f"every row of {min(lost)} has a word that train would then lack")
    return kept, len(gen) - len(kept["gen"])


def check_leaks(splits: Splits, exposure: Splits) -> None:
    """No gen sentence may be in a file that a model learns from, or is chosen by."""
    gen = {data.sentence_key(row.sentence) for row in splits.get("gen", [])}
    for name, rows in ({"train": splits["train"], "dev": splits.get("dev", [])} | exposure).items():
        leaked = sorted({row.sentence for row in rows if data.sentence_key(row.sentence) in gen})
        if leaked:
            raise UserError(f"the source's {name} holds {counted(len(leaked), 'gen sentence')}, such as {leaked[0]!r}")


# ---------------------------------------------------------------- the folder


def _draw(splits: Splits, plan: Plan, barred: _Tests) -> tuple[Splits, Splits]:
    """Add what is sampled. Only `exposure` may have a `barred` structure, so only it learns from such rows."""

    def allowed(drawn: Drawn) -> bool:
        return not _held_out(drawn.row, barred)

    rng = random.Random(f"{plan.seed} sample")
    taken = [row for rows in splits.values() for row in rows]
    train = distinct(splits["train"])
    kept = [row for row in train if not _held_out(row, barred)]
    sampler = Sampler(kept, rng, taken)
    limits = dict.fromkeys(KINDS.values(), plan.sample_depth)
    new = {"gen": fair_gen(sampler, barred)} if plan.fair else {}
    new["train"] = [*splits["train"], *islice(sampler.rows(limits, True, allowed), plan.sample)]
    exposure = {}
    if plan.exposure:
        unbarred = sampler if kept == train else Sampler(train, rng)
        unbarred.taken = sampler.taken
        exposure["exposure"] = list(islice(unbarred.rows(limits, True), plan.exposure))
        exposure["exposure-familiar"] = list(islice(sampler.rows(dict(sampler.deepest), False, allowed), plan.exposure))
    return splits | new, exposure


def _all_flags(plan: Plan, earlier: Record, train: list[Row]) -> Record:
    """These flags, with the `earlier` ones that made the source added in."""
    flags = asdict(plan)
    flags["hold_out"] = [*(earlier.get("hold_out") or []), *(plan.hold_out or [])] or None
    depths = [depth for depth in (earlier.get("max_depth"), plan.max_depth) if depth is not None]
    flags["max_depth"] = min(depths, default=None)
    flags["sample"] += earlier.get("sample") or sum(row.kind == "sampled" for row in train)
    flags["fair"] |= earlier.get("fair", False)
    return flags


def build(splits: Splits, plan: Plan, source: Record) -> tuple[Splits, Splits, Record]:
    """The new splits, the exposure sentences, and their record."""
    flags = _all_flags(plan, source.get("made", {}), splits["train"])
    exposure: Splits = {}
    about = {}
    if plan.sample or plan.exposure:
        splits, exposure = _draw(splits, plan, _tests(flags["hold_out"], flags["max_depth"]))
    if plan.verb_attach is not None:
        rng = random.Random(f"{plan.seed} attach")
        splits = {split: attachment.balance(rows, plan.verb_attach, rng) for split, rows in splits.items()}
        if not any(row.kind != row.category for rows in splits.values() for row in rows):
            raise UserError("--verb-attach: no sentence ends in a PP that follows an argument of its verb")
    if tests := _tests(plan.hold_out, plan.max_depth):
        splits, about["dropped_for_new_words"] = hold_out(splits, tests)
    check_leaks(splits, exposure)
    counts = {split: dict(Counter(row.category for row in rows)) for split, rows in splits.items()}
    return splits, exposure, {"source": source, "flags": flags, "rows": counts} | about


def _check_free(folder: Path, unfinished: bool) -> None:
    """It may be new, empty, the top of an empty disk, or `unfinished` by a run that was killed."""
    found = {path.name for path in folder.glob("*") if not (unfinished and path.match(".*.part"))}
    if folder.is_file() or found - {"lost+found", _UNFINISHED, *(_FILES if unfinished else ())}:
        raise UserError(f"{folder} is in use: choose another --out")


def write(folder: Path, splits: Splits, exposure: Splits, record: Record) -> None:
    """Each file appears whole, and train.tsv last, so a folder that has it is finished."""
    unfinished = (folder / _UNFINISHED).exists()
    _check_free(folder, unfinished)
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / _UNFINISHED):
        _check_free(folder, unfinished)  # another process may have had the lock
        for path in [*(folder / name for name in _FILES), *folder.glob(".*.*.[0-9]*.part")]:  # see files.atomic
            path.unlink(missing_ok=True)
        write_json(folder / MADE, record)
        for name, rows in exposure.items():
            write_text(folder / f"{name}.txt", "".join(f"{row.sentence}\n" for row in rows))
        for split in sorted(splits):
            write_text(folder / f"{split}.tsv", tsv(splits[split]))
    (folder / _UNFINISHED).unlink(missing_ok=True)


@command
def main(argv: Argv = None) -> None:
    flags = Flags(__doc__)
    add = flags.add_argument
    count = number(int, 1, MAX_SAMPLE)
    add("--data", required=True, metavar="NAME_OR_DIR", help="the data set to start from")
    add("--out", required=True, type=Path, metavar="DIR", help="a new folder")
    add("--hold-out", action="append", metavar="PATH", help="roles joined by >, such as agent>nmod; may be repeated")
    add("--max-depth", type=number(int, 0), metavar="N", help="hold out recursion that is deeper than this")
    add("--sample", type=count, metavar="N", help="add so many pairs from the induced grammar to train")
    add("--sample-depth", type=number(int, 0, MAX_DEPTH), metavar="N", help="their deepest recursion (12)")
    add("--exposure", type=count, metavar="N", help="write so many sentences without LFs, for --expose")
    add("--verb-attach", type=number(float, 0, 1), metavar="P", help="give this share of ambiguous PPs to the verb")
    add("--fair", action="store_true", help="a gen with depth apart from length, exposure, and --verb-attach 0.5")
    add("--seed", type=number(int, 0), help="the same one gives the same bytes (0)")
    Format.add_flags(flags)
    given = flags.given(argv)
    fair = {"exposure": FAIR_EXPOSURE, "verb_attach": 0.5} if "fair" in given else {}
    plan = pick(Plan, fair | given)
    if not given.keys() & {"hold_out", "max_depth", "sample", "exposure", "verb_attach", "fair"}:
        raise UserError("nothing to do: give --hold-out, --max-depth, --sample, --exposure, --verb-attach or --fair")
    folder = given["out"].resolve()
    _check_free(folder, unfinished=(folder / _UNFINISHED).exists())
    dataset = data.find(given["data"], given=Format.of(given))
    splits = {split: dataset.rows(split) for split in SPLITS if split == "train" or dataset.has(split)}
    if not data.has_lfs(splits["train"]):
        raise UserError(f"new splits need logical forms with variables, and {dataset.name} has other outputs")
    splits, exposure, record = build(splits, plan, dataset.record() | {"name": Path(dataset.name).name})
    write(folder, splits, exposure, record)
    if dropped := record.get("dropped_for_new_words"):
        notice(f"{dropped:,} rows are left out of gen, as they have a word that train lacks")
    if dataset.benchmark == "slog" and not plan.fair:
        notice("gen.tsv holds SLOG's gen set, which its authors ask to be kept out of public plain text")
    notice(f"wrote {given['out']}: {', '.join(f'{len(rows):,} {name}' for name, rows in (splits | exposure).items())}")
