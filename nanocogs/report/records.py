"""Find what is to be reported: run folders, their records, and scores made elsewhere. Write a run's record."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import data
import evaluate
from nanocogs import downloads, files, run_folder, runs
from nanocogs.cli import UserError, notice
from nanocogs.datasets.joining import read_verdicts
from nanocogs.files import Record
from nanocogs.scores import Gold, Verdict
from nanocogs.settings import Metric

TALLY = {"correct": int, "total": int, "percent": int | float, "low": int | float, "high": int | float}
RESULT = run_folder.SCORES | {"gold": str, "split": str | None, "benchmark": str | None, "overall": TALLY}


def load(places: Sequence[Path]) -> list[Record]:
    """The runs that are finished or scored."""
    return find(places)[0]


def find(places: Sequence[Path]) -> tuple[list[Record], dict[Path, list[Record]]]:
    """Those runs, and the results in each file of scores. A run folder stands in for the record made of it."""
    found = []
    outside = {}
    for path in _paths(places):
        if path.name == "run.json":
            found.append(read_folder(path.parent))
        elif path.suffix not in (".json", ".jsonl"):
            outside[path] = [_checked_result(recorded(path) or _summarize(path), path)]
        elif (objects := _objects(path)) and "curve" in objects[0]:
            found += [_checked_run(runs.upgrade(record, path), path) for record in objects]
        elif objects and "categories" in objects[0]:
            outside[path] = [_checked_result(result, path) for result in objects]
        elif path in places:
            raise UserError(f"{path} is neither a run's record nor the output of evaluate.py --json")
        else:
            notice(f"{path} is left out: it holds no run and no scores")
    kept: list[Record] = []
    for record in sorted(found, key=lambda record: ("folder" not in record, not record["finished"])):
        if not record["finished"] and not record["scores"]:
            notice(f"{record['name']} is left out: it is unfinished, and has no score")
        elif "folder" in record or not any(_gives_way(record, other) for other in kept):
            kept.append(record)
    if not kept and not outside:
        raise UserError(f"no finished runs, records or scores in {', '.join(map(str, places))}")
    return kept, outside


def _paths(places: Sequence[Path]) -> list[Path]:
    """Each file once. The records in a folder called results are read only if it is named."""
    paths = []
    for place in places:
        if not place.exists():
            raise UserError(f"{place} does not exist: name the runs to report, or `results` for the project's own")
        if not place.is_dir():
            paths.append(place)
        run_folder.runs_under(place)  # finishes any --overwrite that was stopped half way
        for path in sorted({*place.rglob("*.json"), *place.glob("*/run.json")}):  # only the second follows links
            below = path.relative_to(place).parts
            is_loose = not (path.parent / "run.json").exists() and "results" not in below
            if run_folder.STAGING not in below and (path.name == "run.json" or is_loose):
                paths.append(path)
    return list({path.resolve(): path for path in paths}.values())


def _objects(path: Path) -> list[Record]:
    """The file's JSON object, or that of each line; or none, if it holds anything else."""
    try:
        text = files.decode(path.read_bytes(), path).strip()
        values = json.loads("[" + re.sub(r"}\s*\n{", "},{", text) + "]")
    except (ValueError, UserError):
        return []
    return values if all(isinstance(value, dict) for value in values) else []


def read_folder(folder: Path) -> Record:
    record: Record = runs.summary(folder) | {"folder": folder}
    if re.fullmatch(r"seed\d+", record["name"]):  # --seeds calls every first run seed0
        record["name"] = f"{folder.resolve().parent.name}-{record['name']}"
    return _checked_run(record, folder)


def _checked_result(result: Record, path: Path) -> Record:
    files.shaped(result, RESULT, path)
    files.shaped(result["categories"], dict.fromkeys(result["categories"], TALLY), path)
    return result


def _checked_run(record: Record, path: Path) -> Record:
    """If an unfinished run does not say how far it has come, its curve does."""
    files.shaped(record, {"name": str, "curve": list, "scores": dict}, path)
    for result in files.shaped(record["scores"], dict.fromkeys(record["scores"], dict), path).values():
        _checked_result(result, path)
    if record["kind"] == "mlm" and record["finished"]:
        files.shaped(record, {"surprisal": {"generated": {"cells": dict}}}, path)
    if not record["finished"] and not record["steps"] and record["curve"]:
        last = record["curve"][-1]
        return record | {"steps": last["step"], "examples_seen": last["examples"], "seconds": last["seconds"]}
    return record


def recorded(path: Path) -> Record:
    """The result that lies beside a run's own file of verdicts. Any other file has none."""
    beside = run_folder.measurements(path.parent, "scores").get(path.stem.removeprefix("predictions-"))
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
    return (
        None if all(data.squeeze(v.row.lf).lower() == data.squeeze(v.prediction).lower() for v in right) else "semantic"
    )


def _summarize(path: Path) -> Record:
    """The result that evaluate.py --json would have given. Its gold is not known, so it is named after the file."""
    verdicts = read_verdicts(path)
    source = data.Source(path.name, checksum=downloads.blob_id(path.read_bytes()))
    source = source.but("A file of verdicts does not say which data it is of, or whether it has all the rows.")
    rows = [verdict.row for verdict in verdicts]
    metric = metric_of(path, verdicts) or ("semantic" if data.has_lfs(rows) else "string")
    right = [verdict for verdict in verdicts if verdict.prediction and not verdict.cause]
    ignored = {evaluate.why(verdict.row.lf, verdict.prediction) for verdict in right}
    gold = Gold(source, Metric(metric, "letter case" in ignored, "spacing" in ignored), rows)
    return evaluate.summarize(gold, verdicts).to_json()


def _without_paths(value: Any) -> Any:
    """Each absolute path, of any system, is cut to its last part."""
    if isinstance(value, dict):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item) for item in value]
    if isinstance(value, str) and PureWindowsPath(value).root:
        return PureWindowsPath(value).name
    return value


def _gives_way(old: Record, new: Record) -> bool:
    """Whether both are of one run, and the old is no further on."""
    same_flags = _without_paths(old["flags"]) == _without_paths(new["flags"])
    same_data = old["data"]["checksums"] == new["data"]["checksums"]
    same_code = (new["code"] or "").startswith(old["code"] or "")  # other code may have resumed it since
    return same_flags and same_data and same_code and old["finished"] in (False, new["finished"])


def write(records: list[Record], folder: Path) -> None:
    """A file for each run folder. Nothing is written if one would replace anything but that run's earlier record."""
    planned = {}
    for record in (record for record in records if "folder" in record):
        path = folder / f"{record['name']}.json"
        if path in planned:
            raise UserError(f"two runs would both be {path}: rename the folder {record['folder']}")
        old = _objects(path) if path.exists() else []
        if path.exists() and not (old and "curve" in old[0] and _gives_way(runs.upgrade(old[0], path), record)):
            raise UserError(f"{path} is not a record of this run: move it, or rename the folder {record['folder']}")
        shared = record | {"data": record["data"] | {"name": Path(record["data"]["name"]).name}}
        planned[path] = _without_paths({key: value for key, value in shared.items() if key != "folder"})
    if not planned:
        raise UserError("--record needs run folders, and there are only records or scores here")
    folder.mkdir(parents=True, exist_ok=True)
    for path, record in planned.items():
        files.write_json(path, record)
        notice(f"wrote {path}")
