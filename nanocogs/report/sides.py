"""One side of --compare: what its name stands for, and which of its evaluations fit the other side."""

import glob
import math
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from nanocogs import run_folder
from nanocogs.cli import UserError, notice
from nanocogs.files import Record
from nanocogs.report import grids, records, systems
from nanocogs.report.grids import Entry
from nanocogs.scores import Verdict

PLAIN = re.compile(r"(gen|test)(-limit\d+)?(-fresh)?")  # the name of an evaluation that had no flag but --limit
Key = tuple[str, str, int]  # a row's category, its sentence's hash, and which of their copies it is


class Mark(NamedTuple):
    gold: str  # its hash
    right: bool
    verdict: Verdict | None = None  # a result has no text


class Judged(NamedTuple):
    entry: Entry
    rows: dict[Key, Mark]


class Side(NamedTuple):
    name: str
    seeds: list[list[Judged]]  # each one's evaluations

    def rows(self) -> set[Key]:
        return {key for seed in self.seeds for judged in seed for key in judged.rows}


def places(name: str) -> list[Path]:
    """`name` is a file, a run or a folder of runs; or several of them, by commas or by a pattern."""
    paths = []
    for part in [name] if Path(name).exists() else name.split(","):
        found = [part] if Path(part).exists() else sorted(glob.glob(part))
        if not found:
            raise UserError(f"{part} does not exist")
        for place in map(Path, found):
            paths += run_folder.runs_under(place, "*") or [place]
    return list(dict.fromkeys(paths))


def at(paths: list[Path], runs: list[Record], entries: list[Entry]) -> list[Entry]:
    """The scores of these runs and files, which are to be seeds of one system."""
    places = {path.resolve(): path for path in paths}
    several = [system.name for system in systems.group(run for run in runs if run["place"].resolve() in places)]
    found = []
    for place, path in places.items():
        own = [entry for entry in entries if entry.place.resolve() == place]
        if not own:
            raise UserError(f"{path} is no run or file that has a score of its own: run evaluate.py on a parser")
        if len(in_it := list(dict.fromkeys(entry.system for entry in own))) > 1:
            several = in_it
        found += own
    if len(several) > 1:
        raise UserError(f"one side holds runs that are not seeds of one system: {several[0]}; and {several[1]}")
    return found


def side(name: str, entries: list[Entry], evaluation: str | None = None) -> Side:
    """Each run or file is a seed, but prompts have a file for each split. A run gives only `evaluation`, if named."""
    seeds = []
    for own in systems.grouped(entries, lambda e: (e.system if grids.prompted(e.score) else e.place, e.seed)):
        if evaluation and own[0].evaluation:
            names = ", ".join(entry.evaluation for entry in own)
            if evaluation not in (entry.evaluation for entry in own):
                raise UserError(f"{own[0].place} has no evaluation {evaluation}: --evaluation can be {names}")
            own = [entry for entry in own if entry.evaluation == evaluation]
        seeds.append([judged for judged in map(_judged, own) if judged.rows])
        if not seeds[-1]:
            advice = "name the run's folder, or the file of predictions"
            raise UserError(f"{own[0].place} has totals, and not each row's verdict: {advice}")
    return Side(name, seeds)


def _judged(entry: Entry) -> Judged:
    verdicts = records.verdicts(entry.place, entry.evaluation) or entry.score.verdicts
    marks: list[tuple[str, str, Verdict | None]] = [(v.row.kind, v.mark(), v) for v in verdicts]
    if not marks:
        stored = entry.score.details.get("marks", {})
        marks = [(category, mark, None) for category in stored for mark in stored[category].split()]
    rows = {}
    copies = Counter[tuple[str, str]]()
    for category, mark, verdict in marks:
        row = category, mark[:8]
        copies[row] += 1
        rows[*row, copies[row]] = Mark(mark[8:-1], mark.endswith("+"), verdict)
    return Judged(entry, rows)


def choose(side: Side, theirs: set[Key]) -> dict[str, list[Judged]]:
    """By the rule of decoding, each seed's evaluation that is to be compared. It is empty if no row is shared."""
    seeds = [_best(seed, theirs) for seed in side.seeds]
    if not all(seeds):
        return {}
    chosen = {rule: [seed[rule] for seed in seeds] for rule in seeds[0] if all(rule in seed for seed in seeds)}
    ways = ({grids.way(j.entry.score) for j in same if j.entry.score.gold.source.split} for same in chosen.values())
    if not chosen or any(len(used) > 1 for used in ways):
        common = set.intersection(*({judged.entry.evaluation for judged in seed} for seed in side.seeds)) - {""}
        advice = f"--evaluation can be {', '.join(sorted(common))}" if common else "score them in one way"
        raise UserError(f"the seeds of {side.name} were not scored alike: {advice}")
    taken = {judged.entry.evaluation for same in chosen.values() for judged in same}
    fitting = {j.entry.evaluation for seed in side.seeds for j in seed if not theirs.isdisjoint(j.rows)}
    if others := sorted(fitting - taken):
        notice(f"{side.name} has other evaluations, which --compare takes by --evaluation: {', '.join(others)}")
    return chosen


def _best(evaluations: list[Judged], theirs: set[Key]) -> dict[str, Judged]:
    """Of gen or else of test, by the latest weights. Where it was decoded in both usual ways, there are two."""

    def priority(judged: Judged) -> tuple[bool, bool, float, bool]:
        score = judged.entry.score
        split = score.gold.source.split
        return split == "gen", split == "test", score.step or math.inf, score.decoding.rule in ("greedy", "fresh")

    def share(judged: Judged) -> tuple[int, int, int]:
        shared = judged.rows.keys() & theirs
        return len({key[0] for key in shared}), len(shared), -len(judged.entry.evaluation)

    fitting = [judged for judged in evaluations if not theirs.isdisjoint(judged.rows)]
    top = max(map(priority, fitting), default=None)
    fitting = [judged for judged in fitting if priority(judged) == top]
    best = {}
    for rivals in systems.grouped(fitting, lambda judged: judged.entry.score.decoding.rule):
        ways = systems.grouped(rivals, lambda judged: (judged.entry.label, grids.title(judged.entry.score, False)))
        plain = [way for way in ways if any(PLAIN.fullmatch(judged.entry.evaluation) for judged in way)]
        first = rivals[0].entry
        if not plain and len(ways) > 1:
            names = ", ".join(judged.entry.evaluation for judged in rivals if judged.entry.evaluation)
            advice = f"--evaluation can be {names}" if names else "give each a file of its own"
            raise UserError(f"{first.place} has several scores that fit: {advice}")
        best[first.score.decoding.rule] = max((judged for way in plain or ways for judged in way), key=share)
    return best
