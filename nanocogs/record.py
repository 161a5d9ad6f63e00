"""A run's record, run.json: how it is written, and how those of earlier releases are read."""

import json
import re
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from data import Notation
from nanocogs import identity
from nanocogs.cli import UserError, pick
from nanocogs.files import Record, shaped
from nanocogs.settings import Recipe, Settings

FORMAT = 1  # of run.json, and of the records under results/
_ONLY_OF = {  # the settings that a record of the other kind leaves out
    "parser": "size init target head trim_vocab nonce expose expose_steps expose_checksum as_published".split(),
    "mlm": ["per_cell", "alpha"],
}


@dataclass
class Facts:
    """What a run notes beside its settings, as it goes. A field has the name of its key."""

    id: str  # no other run has it
    data: Record  # see Dataset.record
    started: str | None = None  # or last resumed, which makes it the newest run again
    finished: str | bool = False
    allow_overlap: bool | None = None
    changes: list[str] = field(default_factory=list)  # the fields of its recipe that flags have changed

    code: str | None = None  # see identity.py. If other code has resumed the run, each is there, between pluses
    source: str | None = None  # the first of those
    commit: str | None = None
    versions: Record = field(default_factory=dict)
    revision: str | None = None  # the hub's commit of its model

    hardware: str | None = None
    device: str | None = None
    threads: int | None = None
    processes: int | None = None
    precision: str = "fp32"
    earlier_precisions: list[Record] = field(default_factory=list)  # each with the step up to which it was used

    vocabulary: list | None = None  # the words of a language model, or the tokens that --trim-vocab kept
    dev_rows: int | None = None
    full_steps: int | None = None  # of its recipe, without --epochs, --max-steps or --minutes
    planned_steps: int | None = None
    steps: int = 0
    examples_seen: int = 0
    seconds: float = 0.0
    dev_loss: float | None = None  # of the weights that are kept
    best_step: int | None = None
    stopped_by: str | None = None


def flags_of(settings: Settings) -> Record:
    other_kind = "mlm" if settings.kind == "parser" else "parser"
    left_out = "kind", "recipe", "job", *_ONLY_OF[other_kind]
    flags = {name: value for name, value in vars(settings).items() if name not in left_out}
    flags["model"] = settings.model or None
    recipe = asdict(settings.recipe)
    title = recipe.pop("title")
    if settings.kind == "mlm":
        flags["recipe"] = title
    else:
        del recipe["from_pretrained"]
    return flags | ({"seed": settings.recipe.seed} if settings.arch == "grammar" else recipe)


def to_json(settings: Settings, facts: Facts, notation: Notation, more: Record) -> Record:
    """`more` has any other keys, such as an addition's own."""
    record = {"format": FORMAT, "kind": settings.kind, "flags": flags_of(settings), "seed": settings.recipe.seed}
    record |= asdict(facts)
    if settings.kind == "parser":
        record |= asdict(notation) | {"recipe": settings.recipe.title}
    return record | more


def from_json(record: Record) -> tuple[Settings, Facts, Notation, Record]:
    """Of a record that has been upgraded."""
    flags = record["flags"]
    recipe = pick(Recipe, flags, seed=record["seed"], title=flags.get("recipe") or record.get("recipe"))
    settings = pick(Settings, flags, kind=record["kind"], recipe=recipe, model=flags.get("model") or "")
    ours = {"format", "kind", "flags", "seed", "recipe", *(each.name for each in fields(Facts) + fields(Notation))}
    more = {key: value for key, value in record.items() if key not in ours}
    return settings, pick(Facts, record), pick(Notation, record), more


def upgrade(record: Record, path: Path) -> Record:
    """Check a record, and give it whatever an earlier release did not write. Every such default is here."""
    if shaped(record, {"format": int}, path)["format"] > FORMAT:
        raise UserError(f"{path} has format {record['format']}, and this nanocogs reads up to {FORMAT}: upgrade it")
    shaped(record, {"kind": str, "flags": dict, "seed": int, "finished": str | bool}, path)
    shaped(record, {"data": {"name": str, "checksums": dict, "official": list}}, path)
    if record["finished"]:
        shaped(record, {"finished": str, "seconds": int | float, "examples_seen": int, "hardware": str}, path)
    flags: Record = {"name": None, "position_lr": None, "weight_decay": 0.0, "clip": 1.0, "keep": "best"}
    older: Record = {"precision": "bf16" if record.get("device") == "cuda" else "fp32", "allow_overlap": None}
    older |= {"steps": 0, "vocabulary": None, "code": None}
    older["changes"] = [name for name in ("max_steps", "minutes") if record["flags"].get(name)]
    older["id"] = identity.digest([json.dumps([record["flags"], record["data"]["checksums"]]).encode()])
    if record["kind"] != "parser":
        shaped(record["flags"], {"recipe": str}, path)
        flags |= {"arch": "bert", "epochs": 0, "lr": 0, "batch_size": 0, "warmup": 0.0, "dropout": 0.1}  # as untrained
        flags["from_pretrained"] = record["flags"]["recipe"] in ("pretrained", "continued")
        flags |= {"like_lengths": False, "patience": 0, "max_steps": None, "minutes": None} | record["flags"]
        if flags.get("attention") == "learnt":
            flags["attention"] = None
        return older | record | {"flags": flags}

    shaped(record["flags"], {"target": str, "head": str, "nonce": bool, "init": str | None, "model": str | None}, path)
    flags |= {"arch": "t5", "size": None, "expose": None, "expose_steps": None, "attention": None}
    flags |= {"as_published": False} | record["flags"]
    older |= {"lfs": True, "punctuated": True, "stretch": 0, "longest_output": 0, "dev_rows": None}
    older["inputs"] = "letters"  # they were cut at every punctuation mark and every combining mark
    older["full_steps"] = None if flags.get("max_steps") else record.get("planned_steps")
    recogs = record["data"].get("benchmark") in ("recogs_v1", "recogs_v2") or record["data"]["name"] == "builtin"
    has_60_numbers = recogs or len((record.get("numbers") or {}).get("names", ())) >= 60
    older["random_variables"] = has_60_numbers and flags["target"] == "verbatim" and flags["arch"] != "grammar"
    if recogs:
        older["numbers"] = {"names": [str(number) for number in range(60)], "after": ["(", ","]}
    return older | record | {"flags": flags}


def upgrade_score(result: Record) -> Record:
    """Earlier releases wrote a score's caveats as one text, in which those that count odd outputs were mere remarks."""
    sentences = re.split(r"(?<=\.) ", result["caveat"])
    return {"caveats": [sentence for sentence in sentences if re.match(r"(?!In \d)[A-Za-z]", sentence)]} | result
