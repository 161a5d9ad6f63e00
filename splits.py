"""Make a new data set from an old one, as a folder that every command takes as --data. See docs/splits.md.

python splits.py --data cogs --out data/a --hold-out "recipient" --max-depth 1   move these rows to gen
python splits.py --data recogs_v1 --out data/b --sample 50000                    add pairs from the induced grammar
python splits.py --data recogs_v1 --out data/c --verb-attach 0.5                 give half the ambiguous PPs to the verb
python splits.py --data recogs_v1 --out data/fair --fair                         the fairer benchmark
"""

import os
import random
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import attachment
import data
from cli import Argv, Flags, UserError, command, notice, number, settings, write_json, write_text
from data import Row
from logical_form import depth, graph, parse
from reader import Format, tsv
from scoring import DEPTHS
from systems.sampling import Drawn, Sampler
from targets import distinct

MAX_SAMPLE, MAX_DEPTH = 1_000_000, 50
FAIR_DEPTH = 2  # if training goes deeper, one more level does not fit into the fair lengths
FAIR_LENGTHS, FAIR_ROWS, FAIR_EXPOSURE = range(14, 19), 100, 20_000  # words; rows of each length in each category
Splits = dict[str, list[Row]]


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


# ---------------------------------------------------------------- the fairer gen


def fair_gen(sampler: Sampler) -> list[Row]:
    """Each category is new in one way, or in none, and all have the same lengths."""
    trained = dict(sampler.deepest)
    rows = matched(sampler, "familiar", trained, False, bool)
    rows += matched(sampler, "modifier_in_new_place", trained, True, lambda drawn: drawn.new_place)
    for kind in (kind for kind in trained if 0 < trained[kind] <= FAIR_DEPTH):
        deeper = partial(lambda kind, drawn: drawn.depths[kind] > trained[kind], kind)
        rows += matched(sampler, f"deeper_{kind}", trained | {kind: trained[kind] + 3}, False, deeper)
    return rows


def matched(
    sampler: Sampler, name: str, limits: dict[str, int], anywhere: bool, wanted: Callable[[Drawn], bool]
) -> list[Row]:
    room = dict.fromkeys(FAIR_LENGTHS, FAIR_ROWS)

    def keep(drawn: Drawn) -> bool:
        if fits := room.get(length := len(drawn.row.sentence.split()), 0) > 0 and wanted(drawn):
            room[length] -= 1
        return fits

    return [row._replace(category=name) for row in islice(sampler.rows(limits, anywhere, keep, 1), sum(room.values()))]


# ---------------------------------------------------------------- holding out


def has_path(edges: list[tuple[str, str, str]], roles: list[str], start: str | None = None) -> bool:
    """A role stands for its kinds too: `nmod` for `nmod.on`."""
    return not roles or any(
        has_path([*edges[:i], *edges[i + 1 :]], roles[1:], y)
        for i, (role, x, y) in enumerate(edges)
        if start in (None, x) and f"{role}.".startswith(f"{roles[0]}.")
    )


def structures(plan: Plan, train: list[Row]) -> dict[str, Callable[[str], bool]]:
    """Each new category, with the test of whether an LF belongs to it."""
    tests: dict[str, Callable[[str], bool]] = {}
    known = (
        {role for row in distinct(train) for role, _, _ in graph(parse(row.lf) or []).edges} if plan.hold_out else set()
    )
    known |= {role.split(".")[0] for role in known}
    for path in plan.hold_out or []:
        roles = "".join(path.split()).split(">")
        for role in (role for role in roles if role not in known):
            raise UserError(f"--hold-out {path}: train has no role {role!r}; it has {', '.join(sorted(known))}")
        tests[">".join(roles)] = partial(lambda roles, lf: has_path(graph(parse(lf) or []).edges, roles), roles)
    for kind, role in DEPTHS.items() if plan.max_depth is not None else ():
        tests[f"{kind}_depth_over_{plan.max_depth}"] = partial(
            lambda role, lf: depth(lf, role) > (plan.max_depth or 0), role
        )
    return tests


def hold_out(splits: Splits, tests: dict[str, Callable[[str], bool]]) -> tuple[Splits, int]:
    """Also says how many rows of gen were dropped, as they have a word that train then lacks."""
    moved, matched = dict[str, Row](), Counter[str]()
    for row in (row for split in splits if split != "gen" for row in splits[split]):
        matched.update(names := [name for name, test in tests.items() if test(row.lf)])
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
    if lost := {row.kind for row in moved.values()} - {row.kind for row in kept["gen"]}:
        row = next(row for row in moved.values() if row.kind in lost)
        word = next(word for word in data.words(row.sentence.lower()) if word not in vocabulary)
        raise UserError(f"every row of {row.kind} has a word that train would then lack, such as {word!r}")
    return kept, len(gen) - len(kept["gen"])


def check_leaks(splits: Splits, exposure: Splits) -> None:
    seen = {data.sentence_key(row.sentence) for rows in [splits["train"], *exposure.values()] for row in rows}
    if leaked := [row.sentence for row in splits.get("gen", []) if data.sentence_key(row.sentence) in seen]:
        raise UserError(f"{len(leaked):,} gen sentence(s) of the source are in its train too, such as {leaked[0]!r}")


# ---------------------------------------------------------------- the folder


def build(splits: Splits, plan: Plan) -> tuple[Splits, Splits, dict[str, Any]]:
    """The new splits, the exposure sentences, and what there is to say of them."""
    tests, exposure, about = structures(plan, splits["train"]), Splits(), dict[str, Any]()
    if plan.sample or plan.exposure or plan.fair:
        taken, limits = [row for rows in splits.values() for row in rows], dict.fromkeys(DEPTHS, plan.sample_depth)
        sampler = Sampler(distinct(splits["train"]), random.Random(f"{plan.seed} sample"), taken)
        splits = splits | ({"gen": fair_gen(sampler)} if plan.fair else {})
        splits["train"] = [*splits["train"], *islice(sampler.rows(limits, anywhere=True), plan.sample)]
        if plan.exposure:
            exposure["exposure"] = list(islice(sampler.rows(limits, anywhere=True), plan.exposure))
            exposure["exposure-familiar"] = list(islice(sampler.rows(dict(sampler.deepest), False), plan.exposure))
    if plan.verb_attach is not None:
        rng = random.Random(f"{plan.seed} attach")
        splits = {split: attachment.balance(rows, plan.verb_attach, rng) for split, rows in splits.items()}
        if not any(row.kind != row.category for rows in splits.values() for row in rows):
            raise UserError("--verb-attach: no sentence ends in a PP that follows an argument of its verb")
    if tests:
        splits, about["dropped_for_new_words"] = hold_out(splits, tests)
    check_leaks(splits, exposure)
    return splits, exposure, about


def write(folder: Path, splits: Splits, exposure: Splits, record: dict[str, Any]) -> None:
    """The folder appears whole, or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    (scratch := folder.with_name(f".{folder.name}.{os.getpid()}.part")).mkdir()
    try:
        for split, rows in splits.items():
            write_text(scratch / f"{split}.tsv", tsv(rows))
        for name, rows in exposure.items():
            write_text(scratch / f"{name}.txt", "".join(f"{row.sentence}\n" for row in rows))
        write_json(scratch / data.MADE, record)
        os.replace(scratch, folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@command
def main(argv: Argv = None) -> None:
    flags = Flags(__doc__)
    add, count = flags.add_argument, number(int, 1, MAX_SAMPLE)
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
    plan, folder = settings(Plan, args), args.out.resolve()
    if plan.fair:
        share = 0.5 if plan.verb_attach is None else plan.verb_attach
        plan = replace(plan, exposure=plan.exposure or FAIR_EXPOSURE, verb_attach=share)
    if plan == Plan(seed=plan.seed, sample_depth=plan.sample_depth):
        raise UserError("nothing to do: give --hold-out, --max-depth, --sample, --exposure, --verb-attach or --fair")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{args.out} is in use: choose another --out")
    dataset = data.find(args.data, "", Format.of(args))
    splits = {split: dataset.rows(split) for split in data.SPLITS if split == "train" or dataset.has(split)}
    if not data.has_lfs(splits["train"]):
        raise UserError(f"new splits need logical forms with variables, and {dataset.name} has other outputs")
    splits, exposure, about = build(splits, plan)
    source = dataset.record() | {"name": Path(dataset.name).name}
    rows = {split: dict(Counter(row.category for row in rows)) for split, rows in splits.items()}
    write(folder, splits, exposure, {"source": source, "flags": asdict(plan), "rows": rows} | about)
    if dropped := about.get("dropped_for_new_words"):
        notice(f"{dropped:,} rows are left out of gen, as they have a word that train lacks")
    if dataset.benchmark == "slog" and not plan.fair:
        notice("gen.tsv holds SLOG's gen set, which its authors ask to be kept out of public plain text")
    notice(f"wrote {args.out}: {', '.join(f'{len(rows):,} {name}' for name, rows in (splits | exposure).items())}")


if __name__ == "__main__":
    main()
