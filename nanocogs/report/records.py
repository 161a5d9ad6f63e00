"""Find what is to be reported: run folders, their records, and scores made elsewhere. Write a run's record."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from nanocogs import files, runs
from nanocogs.cli import UserError, notice
from nanocogs.datasets.predictions import read_verdicts
from nanocogs.files import Record
from nanocogs.report import verdicts

SEED = re.compile(r"[-_. ]?seed[-_]?(\d{1,9})")  # in the name of a file or folder
TALLY = {"correct": int, "total": int, "percent": int | float, "low": int | float, "high": int | float}
GOLD = {"gold": str, "split": str | None, "benchmark": str | None}
RESULT = runs.SCORES | GOLD | {"overall": TALLY}


def load(places: Sequence[Path]) -> list[Record]:
    """Runs that are finished or scored, and then outside scores. A run folder stands in for the record made of it."""
    found = [record for path in _paths(places) for record in _read(path, named=path in places)]
    outside = [record for record in found if record["kind"] == "outside"]
    ours = [record for record in found if record["kind"] != "outside"]
    kept: list[Record] = []
    for record in sorted(ours, key=lambda record: ("folder" not in record, not record["finished"])):
        if not record["finished"] and not record["scores"]:
            notice(f"{record['name']} is left out: it is unfinished, and has no score")
        elif "folder" in record or not any(_gives_way(record, other) for other in kept):
            kept.append(record)
    for result in (result for record in outside for result in record["scores"].values()):
        _join(result, kept + outside)
    if not kept + outside:
        raise UserError(f"no finished runs, records or scores in {', '.join(map(str, places))}")
    return kept + outside


def _paths(places: Sequence[Path]) -> list[Path]:
    """Each file once. The records in a folder called results are read only if it is named."""
    paths = []
    for place in places:
        if not place.exists():
            raise UserError(f"{place} does not exist: name the runs to report, or `results` for the project's own")
        if not place.is_dir():
            paths.append(place)
        for path in sorted({*place.rglob("*.json"), *place.glob("*/run.json")}):  # only the second follows links
            below = path.relative_to(place).parts
            is_loose = not (path.parent / "run.json").exists() and "results" not in below
            if runs.STAGING not in below and (path.name == "run.json" or is_loose):
                paths.append(path)
    return list({path.resolve(): path for path in paths}.values())


def _read(path: Path, named: bool) -> list[Record]:
    if path.name == "run.json":
        return [read_folder(path.parent)]
    if path.suffix not in (".json", ".jsonl"):
        return _outside(path, [verdicts.recorded(path) or verdicts.summarize(path)])
    objects = _objects(path)
    if objects and all("curve" in value for value in objects):
        return [_checked(runs.upgrade(value, path), path) for value in objects]
    if objects and all("categories" in value for value in objects):
        return _outside(path, objects)
    fault = f"{path} is neither a run's record nor the output of evaluate.py --json"
    if objects and objects[0].get("kind") == "benchmark":  # timings
        return []
    if named:
        raise UserError(fault)
    notice(f"{fault}, and is left out")
    return []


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
    return _checked(record, folder)


def _checked(record: Record, path: Path) -> Record:
    """If an unfinished run does not say how far it has come, its curve does."""
    files.shaped(record, {"name": str, "curve": list, "scores": dict}, path)
    files.shaped(record["scores"], dict.fromkeys(record["scores"], RESULT), path)
    for result in record["scores"].values():
        files.shaped(result["categories"], dict.fromkeys(result["categories"], TALLY), path)
    if record["kind"] == "mlm" and record["finished"]:
        files.shaped(record, {"surprisal": {"generated": {"cells": dict}}}, path)
    if not record["finished"] and not record["steps"] and record["curve"]:
        last = record["curve"][-1]
        return record | {"steps": last["step"], "examples_seen": last["examples"], "seconds": last["seconds"]}
    return record


# ---------------------------------------------------------------- scores made elsewhere


def _outside(path: Path, results: list[Record]) -> list[Record]:
    """Results in the shape of records, named after their file. Names that differ only in a "seed3" are seeds."""
    records: dict[tuple[str, str], Record] = {}
    for number, result in enumerate(results):
        run = result.get("run", {})  # of evaluate.py --run
        name = SEED.sub("", path.stem) or path.resolve().parent.name
        if not run and any(earlier.get("checksum") == result.get("checksum") for earlier in results[:number]):
            name += f", line {number + 1}"  # it may be of any system
        flags = {"arch": "outside", "model": run.get("model", ""), "target": run.get("target", "")}
        flags |= {"run": SEED.sub("", run.get("folder", "")), "folder": SEED.sub("", str(path.parent))}
        record: Record = {"kind": "outside", "name": name, "flags": flags, "finished": True, "curve": [], "scores": {}}
        record["seed"] = run.get("seed", int(["0", *SEED.findall(str(path))][-1]))
        record["data"] = {"name": run.get("data", ""), "benchmark": None, "checksums": {}}
        record |= {"steps": run.get("steps", 0), "full_steps": run.get("full_steps")}
        record["allow_overlap"] = result.get("allow_overlap")
        scores = records.setdefault((name, run.get("folder", "")), record)["scores"]
        scores[str(number)] = result
        if "fresh_variables" in result:
            scores[f"{number}-fresh"] = result | {"variables": "fresh"} | result["fresh_variables"]
    return [_checked(record, path) for record in records.values()]


def _join(result: Record, records: list[Record]) -> None:
    """Give an outside result's gold the name that it has elsewhere: by its rows, or else by its check sum."""
    known = [(record, label, other) for record in records for label, other in record["scores"].items()]
    for record, label, other in sorted(known, key=lambda entry: entry[2]["overall"]["total"]):
        path = Path(record.get("folder", ""), f"predictions-{label}.tsv")
        missing = other["overall"]["total"] - result["overall"]["total"]
        could_hold = "rows" in result and "folder" in record and missing >= 0 and path.exists()
        if could_hold and result["rows"] <= {verdict.row[:2] for verdict in read_verdicts(path)}:
            result |= {key: other.get(key) for key in (*GOLD, "checksum", "limit", "skip", "category")}
            result |= {"missing": missing, "caveat": other["caveat"]}
            return
    # Gold that is renamed "with made-up words" keeps the check sum of its file.
    as_filed = [other for *_, other in known if other["gold"].endswith(other["split"] or "")]
    if result.get("checksum") and result in as_filed:
        alike = [other for other in as_filed if other.get("checksum") == result["checksum"]]
        first = min(alike, key=lambda other: (not other["split"], other is result or other["gold"] != result["gold"]))
        result |= {key: first[key] for key in GOLD}


# ---------------------------------------------------------------- writing records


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
    was, now = ((_without_paths(record["flags"]), record["data"]["checksums"]) for record in (old, new))
    return was == now and old["finished"] in (False, new["finished"])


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
