"""Find what is to be reported: run folders, their records, and scores made elsewhere. Write a run's record."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import data
import evaluate
from nanocogs import downloads, files, run_folder, runs
from nanocogs.cli import UserError, notice
from nanocogs.datasets import predictions, reader
from nanocogs.datasets.joining import read_verdicts
from nanocogs.files import Record
from nanocogs.prompting.file import is_ours as has_prompts
from nanocogs.scores import RULES, Gold, Score, Verdict
from nanocogs.settings import Decoding, Metric, Options

TALLY = {"correct": int, "total": int, "percent": int | float, "low": int | float, "high": int | float}
RESULT = run_folder.SCORES | {"gold": str, "split": str | None, "benchmark": str | None, "overall": TALLY}
Results = list[list[Score]]  # of a file: for each of its lines, a score for each decoding


def load(places: Sequence[Path]) -> list[Record]:
    """The runs that are finished or scored."""
    return find(places)[0]


def find(places: Sequence[Path]) -> tuple[list[Record], dict[Path, Results]]:
    """Those runs, and the results in each other file. A run folder stands in for the record made of it."""
    paths = _paths(places)
    found = [read_folder(path.parent) for path in paths if path.name == "run.json"]
    outside = {}
    data_names = {run["data"]["name"] for run in found if run["kind"] == "parser"}
    for path in (path for path in paths if path.name != "run.json"):
        objects = _objects(path) if path.suffix in (".json", ".jsonl") else []
        if objects and "curve" in objects[0]:
            found += [_checked_run(runs.upgrade(record, path), path) | {"place": path} for record in objects]
        elif objects and "categories" in objects[0]:
            outside[path] = [_decodings(result, path) for result in objects]
        elif path not in places:
            notice(f"{path} is left out: it holds no run and no scores")
        elif has_prompts(path):
            outside[path] = [[_of_predictions(path, None)]]
        elif path.suffix == ".json":
            raise UserError(f"{path} is neither a run's record nor the output of evaluate.py --json")
        elif {"sentence", "gold", "category", "score"} <= set(re.findall(r"\w+", _head(path)[0].lower())):
            outside[path] = [[_of_verdicts(path)]]
        else:
            outside[path] = [[_of_predictions(path, min(data_names) if len(data_names) == 1 else None)]]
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
    record: Record = runs.summary(folder) | {"folder": folder, "place": folder}
    if re.fullmatch(r"seed\d+", record["name"]):  # --seeds calls every first run seed0
        record["name"] = f"{folder.resolve().parent.name}-{record['name']}"
    return _checked_run(record, folder)


def _checked_result(result: Record, path: Path) -> Record:
    files.shaped(result, RESULT, path)
    files.shaped(result["categories"], dict.fromkeys(result["categories"], TALLY), path)
    if "marks" in result:
        files.shaped(result, {"marks": dict.fromkeys(result["categories"], str)}, path)
    return result


def _decodings(line: Record, path: Path) -> list[Score]:
    results = [line, line | line["fresh_variables"]] if "fresh_variables" in line else [line]
    return [Score.from_json(_checked_result(result, path)) for result in results]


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


def verdicts(folder: Path, evaluation: str) -> list[Verdict]:
    """Those of a run's evaluation. A record has none, and a run may have lost them."""
    path = folder / f"predictions-{evaluation}.tsv"
    return read_verdicts(path) if path.is_file() else []


def _of_predictions(path: Path, data_name: str | None) -> Score:
    """As evaluate.py scores it, on the rows that it answers."""
    try:
        return predictions.score(Options(predictions=path, data=data_name, missing="skip"))
    except UserError as error:
        raise UserError(f"{error} (any flags here are evaluate.py's, whose --json the report takes)") from error


def _head(path: Path) -> list[str]:
    return files.decode(reader.read_bytes(path), path).splitlines()[:2] or [""]


def _metric_shown(judged: list[Verdict]) -> str | None:
    if any(0 < verdict.credit < 1 for verdict in judged):
        return "f1"
    if any(verdict.cause == "names or order" for verdict in judged):
        return "string"
    right = (verdict for verdict in judged if verdict.prediction and not verdict.cause)
    are_alike = all(data.squeeze(v.row.lf).lower() == data.squeeze(v.prediction).lower() for v in right)
    return None if are_alike else "semantic"


def _of_verdicts(path: Path) -> Score:
    """As its run has recorded it. The gold of any other file is not known, so it is named after the file."""
    judged = read_verdicts(path)
    beside = run_folder.measurements(path.parent, "scores").get(path.stem.removeprefix("predictions-"))
    if beside and path.name.startswith("predictions-"):
        return replace(_decodings(files.read_json(beside), beside)[0], verdicts=judged)
    source = data.Source(path.name, checksum=downloads.blob_id(path.read_bytes()))
    source = source.but("A file of verdicts does not say which data it is of, or whether it has all the rows.")
    rows = [verdict.row for verdict in judged]
    shown = _metric_shown(judged)
    metric = shown or ("semantic" if data.has_lfs(rows) else "string")
    right = [verdict for verdict in judged if verdict.prediction and not verdict.cause]
    ignored = {evaluate.why(verdict.row.lf, verdict.prediction) for verdict in right}
    gold = Gold(source, Metric(metric, "letter case" in ignored, "spacing" in ignored), rows)
    score = evaluate.summarize(gold, judged).noting(of_verdicts=True, metric_unknown=not shown)
    origin = next(csv.DictReader(_head(path), delimiter="\t"), {})  # a run's outputs say where they are from
    rule = next((rule for rule in RULES if RULES[rule] == origin.get("decoding")), "greedy")
    return replace(score, decoding=Decoding(rule), weights=origin.get("weights"), code=origin.get("code"))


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


def _marked(run: Record, evaluation: str) -> Record:
    """The score of a sample gains its marks, so that records can be compared. Those of a whole split are too many."""
    result = run["scores"][evaluation]
    judged = verdicts(run["folder"], evaluation) if result.get("limit") else []
    return result | {"marks": replace(Score.from_json(result), verdicts=judged).marks()} if judged else result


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
        shared["scores"] = {name: _marked(record, name) for name in record["scores"]}
        planned[path] = _without_paths({key: value for key, value in shared.items() if key not in ("folder", "place")})
    if not planned:
        raise UserError("--record needs run folders, and there are only records or scores here")
    folder.mkdir(parents=True, exist_ok=True)
    for path, record in planned.items():
        files.write_json(path, record)
        notice(f"wrote {path}")
