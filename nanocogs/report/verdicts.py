"""A file of verdicts, and what can be known of how it was scored."""

import argparse
from pathlib import Path

import data
import evaluate
from nanocogs import downloads, files, runs
from nanocogs.datasets.predictions import read_verdicts
from nanocogs.files import Record
from nanocogs.results import Verdict


def recorded(path: Path) -> Record:
    """The result that lies beside a run's own file of verdicts. Any other file has none."""
    beside = runs.measurements(path.parent, "scores").get(path.stem.removeprefix("predictions-"))
    return files.read_json(beside) if beside and path.name.startswith("predictions-") else {}


def metric_of(path: Path, verdicts: list[Verdict]) -> str | None:
    """As its run has recorded, or else as far as the verdicts show."""
    if result := recorded(path):
        return result["metric"]
    if any(0 < verdict.credit < 1 for verdict in verdicts):
        return "f1"
    if any(verdict.cause == "names or order" for verdict in verdicts):
        return "string"
    right = (verdict for verdict in verdicts if verdict.prediction and not verdict.cause)
    return None if all(evaluate.string_match(v.row.lf, v.prediction, ignore_case=True) for v in right) else "semantic"


def summarize(path: Path) -> Record:
    """The result that evaluate.py --json would have given, and the rows, by which it can be joined to a run's."""
    verdicts = read_verdicts(path)
    rows = sorted(verdict.row[:2] for verdict in verdicts)
    about = {"gold": path.name, "split": None, "benchmark": None, "checksum": downloads.blob_id(repr(rows).encode())}
    about["metric"] = metric_of(path, verdicts) or ("semantic" if data.has_lfs([v.row for v in verdicts]) else "string")
    about["caveat"] = "A file of verdicts does not say whether it has all the rows of its gold."
    right = (verdict for verdict in verdicts if verdict.prediction and not verdict.cause)
    ignore_case = any(evaluate.why(verdict.row.lf, verdict.prediction) == "letter case" for verdict in right)
    flags = argparse.Namespace(ignore_case=ignore_case, limit=None, skip=None, category=None, errors=0)
    return evaluate.summarize(verdicts, about, flags) | {"rows": set(rows)}
