"""Make a new data set from an old one, as a folder that every command takes as --data. See docs/data.md.

python -m nanocogs splits --data cogs --out data/a --hold-out recipient --max-depth 1   move these rows to gen
python -m nanocogs splits --data recogs_v1 --out data/b --sample 50000      add pairs from the induced grammar
python -m nanocogs splits --data recogs_v1 --out data/c --verb-attach 0.5   give half the ambiguous PPs to the verb
python -m nanocogs splits --data recogs_v1 --out data/fair --fair           the fairer benchmark
"""

import contextlib
import random
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from itertools import islice
from pathlib import Path

import filelock

import data
from data import Row, parse
from evaluate import graph
from nanocogs import results
from nanocogs.cli import Argv, Flags, UserError, command, counted, notice, number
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
_SCRATCH = ".splits.part"  # in the new folder, while it is written
_FILES = MADE, "exposure.txt", "exposure-familiar.txt", "gen.tsv", "test.tsv", "dev.tsv"  # and last, train.tsv
Splits = dict[str, list[Row]]
_Tests = dict[str, Callable[[str], bool]]  # each held-out category, with the test of whether an LF belongs to it


@dataclass(frozen=True)
class Plan:
    """The flags, which `main` explains."""

    hold_out: list[str] | None = None
    max_depth: int | None = None
    sample: int = 0
    sample_depth: int = 12
    exposure: int = 0
    verb_attach: float | None = None
    fair: bool = False
    seed: int = 0

    @staticmethod
    def of(flags: Record) -> "Plan":
        return Plan(**{field.name: flags[field.name] for field in fields(Plan) if field.name in flags})

    def after(self, earlier: "Plan") -> "Plan":
        """What holds of a set that this plan makes from one that the earlier made."""
        depths = [plan.max_depth for plan in (earlier, self) if plan.max_depth is not None]
        return replace(
            self,
            hold_out=[*(earlier.hold_out or []), *(self.hold_out or [])] or None,
            max_depth=min(depths, default=None),
            sample=earlier.sample + self.sample,
            fair=earlier.fair or self.fair,
        )


# ---------------------------------------------------------------- the fairer gen


def fair_gen(sampler: Sampler, barred: _Tests | None = None) -> list[Row]:
    """Each category is new in one way, or in none, and all have the same lengths."""

    def wanted(news: str, drawn: Drawn) -> bool:
        tests = {name: test for name, test in (barred or {}).items() if not name.startswith(f"{news}_depth_over_")}
        is_new = {"nothing": True, "place": drawn.new_place} | {k: drawn.depths[k] > trained[k] for k in trained}
        return is_new[news] and not _held_out(drawn.row, tests)

    trained = dict(sampler.deepest)
    rows = matched(sampler, "familiar", trained, False, partial(wanted, "nothing"))
    rows += matched(sampler, "modifier_in_new_place", trained, True, partial(wanted, "place"))
    for kind, deepest in trained.items():
        if 0 < deepest <= FAIR_DEPTH:
            rows += matched(sampler, f"deeper_{kind}", trained | {kind: deepest + 3}, False, partial(wanted, kind))
    return rows


def matched(
    sampler: Sampler, name: str, limits: dict[str, int], anywhere: bool, wanted: Callable[[Drawn], bool]
) -> list[Row]:
    lacking = dict.fromkeys(FAIR_LENGTHS, FAIR_ROWS)

    def keep(drawn: Drawn) -> bool:
        length = len(drawn.row.sentence.split())
        if not lacking.get(length) or not wanted(drawn):
            return False
        lacking[length] -= 1
        return True

    rows = islice(sampler.rows(limits, anywhere, keep, 1), sum(lacking.values()))
    return [row._replace(category=name) for row in rows]


# ---------------------------------------------------------------- holding out


def has_path(edges: list[tuple[str, str, str]], roles: list[str], start: str | None = None) -> bool:
    """A role stands for its kinds too: `nmod` for `nmod.on`."""
    return not roles or any(
        has_path([*edges[:i], *edges[i + 1 :]], roles[1:], y)
        for i, (role, x, y) in enumerate(edges)
        if start in (None, x) and f"{role}.".startswith(f"{roles[0]}.")
    )


def _tests(plan: Plan) -> _Tests:
    def has(roles: list[str], lf: str) -> bool:
        return has_path(graph(parse(lf)).edges, roles)

    def too_deep(kind: str, lf: str) -> bool:
        return results.depths(lf).get(kind, 0) > (plan.max_depth or 0)

    paths = ["".join(path.split()) for path in plan.hold_out or []]
    tests: _Tests = {path: partial(has, path.split(">")) for path in paths}
    if plan.max_depth is not None:
        tests |= {f"{kind}_depth_over_{plan.max_depth}": partial(too_deep, kind) for kind in KINDS.values()}
    return tests


def _held_out(row: Row, tests: _Tests) -> list[str]:
    return [name for name, test in tests.items() if test(row.lf)]


def structures(plan: Plan, train: list[Row]) -> _Tests:
    """The plan's new categories. A role that train lacks is refused."""
    if plan.hold_out:
        known = {role for row in distinct(train) for role, _, _ in graph(parse(row.lf)).edges}
        known |= {role.split(".")[0] for role in known}
        for role in "".join(">".join(plan.hold_out).split()).split(">"):
            if role not in known:
                raise UserError(f"--hold-out: train has no role {role!r}; it has {', '.join(sorted(known))}")
    return _tests(plan)


def hold_out(splits: Splits, tests: _Tests) -> tuple[Splits, int]:
    """Also says how many rows of gen were dropped, as they have a word that train then lacks."""
    moved: dict[str, Row] = {}
    matched = Counter[str]()
    for row in (row for split in splits if split != "gen" for row in splits[split]):
        names = _held_out(row, tests)
        matched.update(names)
        if names:
            category = names[0] + row.category.removeprefix(row.kind)
            moved.setdefault(data.sentence_key(row.sentence), row._replace(category=category))
    for name in (name for name in tests if not matched[name] and "_depth_over_" not in name):
        raise UserError(f"--hold-out {name} matches no row")
    if any("_depth_over_" in name for name in tests) and not any("_depth_over_" in name for name in matched):
        raise UserError("--max-depth matches no row: none is deeper")
    kept = {
        split: [row for row in rows if data.sentence_key(row.sentence) not in moved] for split, rows in splits.items()
    }
    for split in (split for split in kept if split != "gen" and not any(parse(row.lf) for row in kept[split])):
        raise UserError(f"every sentence of {split} would be held out")
    vocabulary = {word.lower() for row in kept["train"] for word in data.words(row.sentence)}
    gen = [*kept.get("gen", []), *moved.values()]
    kept["gen"] = [row for row in gen if vocabulary.issuperset(data.words(row.sentence.lower()))]
    lost = {row.kind for row in moved.values()} - {row.kind for row in kept["gen"]}
    if lost:
        row = next(row for row in moved.values() if row.kind in lost)
        word = next(word for word in data.words(row.sentence.lower()) if word not in vocabulary)
        raise UserError(f"every row of {row.kind} has a word that train would then lack, such as {word!r}")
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
    """Add what the plan samples. Only `exposure` may have a `barred` structure, so only it learns from such rows."""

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


def build(splits: Splits, plan: Plan, earlier: Plan | None = None) -> tuple[Splits, Splits, Record]:
    """The new splits, the exposure sentences, and what there is to say of them. `earlier` made the source."""
    tests = structures(plan, splits["train"])
    exposure: Splits = {}
    about = {}
    if plan.sample or plan.exposure or plan.fair:
        if tests:
            hold_out(splits, tests)  # for its refusals, which are clearer than the sampler's
        splits, exposure = _draw(splits, plan, _tests(plan.after(earlier or Plan())))
    if plan.verb_attach is not None:
        rng = random.Random(f"{plan.seed} attach")
        splits = {split: attachment.balance(rows, plan.verb_attach, rng) for split, rows in splits.items()}
        if not any(row.kind != row.category for rows in splits.values() for row in rows):
            raise UserError("--verb-attach: no sentence ends in a PP that follows an argument of its verb")
    if tests:
        splits, about["dropped_for_new_words"] = hold_out(splits, tests)
    check_leaks(splits, exposure)
    return splits, exposure, about


def _check_free(folder: Path, unfinished: bool) -> None:
    """It may be new, empty, the top of an empty disk, or `unfinished` by a run that was killed."""
    harmless = {"lost+found", _SCRATCH, *(_FILES if unfinished else ())}
    if folder.exists() and (not folder.is_dir() or any(path.name not in harmless for path in folder.iterdir())):
        raise UserError(f"{folder} is in use: choose another --out")


@contextlib.contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """The folder itself is never replaced, as it may be the working directory or a mount point."""
    scratch = folder / _SCRATCH
    new = not folder.exists()
    unfinished = scratch.exists()
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(scratch / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"another process is writing {folder}") from None
    try:
        with lock:
            _check_free(folder, unfinished)
            for name in _FILES:
                (folder / name).unlink(missing_ok=True)
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if new and not any(folder.iterdir()):
            folder.rmdir()


def write(folder: Path, splits: Splits, exposure: Splits, record: Record) -> None:
    """train.tsv appears last, so a folder that has it is whole."""
    with _scratch_in(folder) as scratch:
        for split, rows in splits.items():
            write_text(scratch / f"{split}.tsv", tsv(rows))
        for name, rows in exposure.items():
            write_text(scratch / f"{name}.txt", "".join(f"{row.sentence}\n" for row in rows))
        write_json(scratch / MADE, record)
        for name in *_FILES, "train.tsv":
            if name == MADE or Path(name).stem in splits | exposure:
                (scratch / name).replace(folder / name)


@command
def main(argv: Argv = None) -> None:
    flags = Flags(__doc__)
    add = flags.add_argument
    count = number(int, 1, MAX_SAMPLE)
    add("--data", required=True, metavar="NAME_OR_DIR", help="the data set to start from")
    add("--out", required=True, type=Path, metavar="DIR", help="a new folder")
    add("--hold-out", action="append", metavar="PATH", help="roles joined by >, such as agent>nmod; may be repeated")
    add("--max-depth", type=number(int, 0), metavar="N", help="hold out recursion that is deeper than this")
    add("--sample", type=count, default=0, metavar="N", help="add so many pairs from the induced grammar to train")
    add("--sample-depth", type=number(int, 0, MAX_DEPTH), default=12, metavar="N", help="their deepest recursion (12)")
    add("--exposure", type=count, default=0, metavar="N", help="write so many sentences without LFs, for --expose")
    add("--verb-attach", type=number(float, 0, 1), metavar="P", help="give this share of ambiguous PPs to the verb")
    add("--fair", action="store_true", help="a gen with depth apart from length, exposure, and --verb-attach 0.5")
    add("--seed", type=number(int, 0), default=0, help="the same one gives the same bytes (0)")
    Format.add_flags(flags)
    args = flags.parse_args(argv)
    folder = args.out.resolve()
    plan = Plan.of(vars(args))
    if plan.fair:
        share = 0.5 if plan.verb_attach is None else plan.verb_attach
        plan = replace(plan, exposure=plan.exposure or FAIR_EXPOSURE, verb_attach=share)
    if plan == Plan(seed=plan.seed, sample_depth=plan.sample_depth):
        raise UserError("nothing to do: give --hold-out, --max-depth, --sample, --exposure, --verb-attach or --fair")
    _check_free(folder, unfinished=(folder / _SCRATCH).exists())
    dataset = data.find(args.data, given=Format.of(args))
    splits = {split: dataset.rows(split) for split in SPLITS if split == "train" or dataset.has(split)}
    if not data.has_lfs(splits["train"]):
        raise UserError(f"new splits need logical forms with variables, and {dataset.name} has other outputs")
    source: Record = dataset.record() | {"name": Path(dataset.name).name}
    earlier = Plan.of(source.get("made", {}))
    earlier = replace(earlier, sample=earlier.sample or sum(row.kind == "sampled" for row in splits["train"]))
    splits, exposure, about = build(splits, plan, earlier)
    counts = {split: dict(Counter(row.category for row in rows)) for split, rows in splits.items()}
    write(folder, splits, exposure, {"source": source, "flags": asdict(plan.after(earlier)), "rows": counts} | about)
    if about.get("dropped_for_new_words"):
        notice(f"{about['dropped_for_new_words']:,} rows are left out of gen, as they have a word that train lacks")
    if dataset.benchmark == "slog" and not plan.fair:
        notice("gen.tsv holds SLOG's gen set, which its authors ask to be kept out of public plain text")
    notice(f"wrote {args.out}: {', '.join(f'{len(rows):,} {name}' for name, rows in (splits | exposure).items())}")
