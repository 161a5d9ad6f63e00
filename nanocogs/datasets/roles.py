"""--columns: what it says of a table, and the flag that a refusal offers. columns.py finds the roles that it leaves."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import product, starmap
from pathlib import Path

from nanocogs.cli import UserError, counted, notice
from nanocogs.datasets.columns import CALLED, UNNAMED, Columns, Job, Named, Reading, is_formal, kind, likeness, rank
from nanocogs.datasets.reader import DELIMITERS, NAMES, Table, plain, read_table
from nanocogs.files import Format


def read(path: Path, given: Format, job: Job, quiet: bool = False) -> tuple[Table, Columns]:
    """A table, and the place of each role that it has."""
    columns: Columns = {}
    if given.shared and any(column.isdecimal() for column in _parse(given).values()):  # perhaps the other file's
        with suppress(UserError):
            table, named = open_table(path, given, job)
            columns = settle(table, given, job, named)
    if not columns or not (table.header or 0 in columns.values()):
        table, named = open_table(path, given, job, numbers=True)
        columns = settle(table, given, job, named)
    if not quiet:
        announce(table, columns)
    return table, columns


def _parse(given: Format) -> dict[str, str]:
    """--columns as role -> column. Its form without `=` lists the role of every column, or `skip`."""
    parts = [part.strip() for part in given.roles.split(",")] if given.roles else []
    if "=" not in (given.roles or ""):
        parts = [f"{role}={number}" for number, role in enumerate(parts, 1) if role.lower() != "skip"]
    named: dict[str, str] = {}
    for part in parts:
        role, equals, column = part.partition("=")
        role = role.strip().lower()
        if not equals or role not in CALLED or role in named:
            raise UserError(f"--columns: expected ROLE=COLUMN, each role at most once, not {part!r}; see --help")
        named[role] = column.strip()
    return named


def open_table(path: Path, given: Format, job: Job, numbers: bool = False) -> tuple[Table, Named]:
    """A table, and the roles that --columns settles in it.

    Of two files, the flag is for the one whose output it names. The other takes the names it has, and any `numbers`.
    """
    wanted = _parse(given)
    if not given.shared and (unused := wanted.keys() - set(job.roles)):
        raise UserError(f"--columns: {path} has no use for {min(unused)}, only for {', '.join(job.roles)}")
    output = "prediction" if wanted.keys() & {"prediction", "index"} else "gold"
    is_other = given.shared and not (output in job.needed and wanted.keys() & {output, "index"})
    wanted = {role: wanted[role] for role in (*job.needed, *job.roles) if role in wanted}
    if is_other and not numbers:
        wanted = {role: column for role, column in wanted.items() if not column.isdecimal()}
    names = [name for role in job.roles if role != "index" for name in NAMES.get(role, (role, f"sentence {role}"))]
    parts = [part.strip() for column in wanted.values() for part in column.split("+")]
    table = read_table(path, given, set(map(plain, [*names, *job.also, *job.keys])), parts)
    named: Named = {}
    if given.roles and "=" not in given.roles and not is_other:  # it lists every column, so other roles have none
        if given.roles.count(",") + 1 != table.width:
            raise table.refusal(f"it has {table.width} columns", f"Give each a role, or pass {flag(table, given, {})}")
        named = dict.fromkeys(job.roles)
    for role, column in wanted.items():
        table, place = _find(table, column)
        if place is not None and place not in named.values():
            named[role] = place
        elif not column:
            named |= {role: None} if "prediction" in job.needed or not is_other else {}
        elif not (is_other or (given.shared and output == "prediction" and role in ("sentence", "gold", "category"))):
            cause = f"there is no column {column!r}" if place is None else "--columns gives one column two roles"
            offers = [flag(table, given, {role: i}) for i in range(table.width) if i not in named.values()]
            raise table.refusal(cause, f"Pass {' or '.join(offers[:4]) or cuts(table)}")
    return table, named


def _find(table: Table, column: str) -> tuple[Table, int | None]:
    """A column such as a+b is made of several, with spaces between them, and is added to the table."""
    places = [table.find(part.strip()) for part in column.split("+")]
    if table.find(column) is not None or None in places:
        return table, table.find(column)
    rows = [(line, [*cells, " ".join(filter(None, (cells[i or 0] for i in places)))]) for line, cells in table.rows]
    return replace(table, header=table.header and [*table.header, column], rows=rows), table.width


def settle(table: Table, given: Format, job: Job, named: Named) -> Columns:
    """The place of each role, unless the table has several readings."""
    reading = Reading(table, job, named)
    if reading.doubt:
        raise question(table, given, job, reading.columns, reading.doubt)
    return reading.columns


def question(table: Table, given: Format, job: Job, found: Columns, doubt: str) -> UserError:
    """A refusal of the columns that were `found`, with a flag for each of the likeliest readings."""
    if table.width < len(job.needed):
        return table.refusal(doubt, f"If it is cut wrongly, pass {cuts(table)}; for two files, see --parallel")
    has_own_gold = "prediction" in job.needed and not job.gold_elsewhere and table.width > 1
    readings = likeliest(table, job, found, ["gold", "prediction"] if has_own_gold else job.needed)
    flags = [flag(table, given, reading) for reading in readings]
    if "sentence" in job.needed:
        others = [i for i in range(table.width) if i not in readings[0].values() and kind(table, i) != "numbers"]
        for other in sorted(others, key=lambda place: kind(table, place) != "text")[:2]:
            whole = "+".join(map(table.label, sorted([readings[0]["sentence"], other])))
            flags.insert(1, flag(table, given, readings[0], sentence=whole))
    if has_own_gold:
        flags += [flag(table, given, {"prediction": place}, gold="") for place in readings[0].values()]
    if table.may_be_data:
        flags.insert(1, flag(replace(table, header=None), given, readings[0]))
    return table.refusal(doubt, f"Say which, as in {' or '.join(flags)}")


def likeliest(table: Table, job: Job, found: Columns, wanted: Sequence[str]) -> list[Columns]:
    """Up to six ways to give columns to these roles. They are only offered, and never taken."""

    @cache
    def fit(role: str, place: int) -> int:
        points = {"text": 3, "labels": 1, "numbers": 0}[kind(table, place)]
        if kind(table, place) == "text" and is_formal(table, place) == (role in ("gold", "prediction")):
            points += 4
        if rank(table, job, role, place) < UNNAMED:
            points += 2
        return points + (found.get(role) == place)

    def worth(reading: Columns) -> float:
        alike = likeness(table, reading["gold"], reading["prediction"]) if {"gold", "prediction"} <= {*wanted} else 0
        return sum(starmap(fit, reading.items())) + 20 * alike

    choices = [sorted(range(table.width), key=partial(fit, role), reverse=True)[:6] for role in wanted]
    readings = [dict(zip(wanted, places, strict=True)) for places in product(*choices) if len({*places}) == len(wanted)]
    return sorted(readings, key=worth, reverse=True)[:6]


def cuts(table: Table) -> str:
    """The flags that would cut its first row otherwise."""
    names = [name for name in ("tab", "comma", "semicolon") if DELIMITERS[name] in "".join(table.rows[0][1])]
    return " or ".join(f"--delimiter {name}" for name in [*names, "none"])


def flag(table: Table, given: Format, columns: Columns, **more: str) -> str:
    """The flag that gives this reading, and keeps whatever else --columns has said."""
    roles = _parse(given) | {role: table.label(columns[role]) for role in CALLED if role in columns} | more
    return "--columns " + shlex.quote(",".join(f"{role}={column}" for role, column in roles.items()))


def announce(table: Table, columns: Columns) -> None:
    parts = [counted(len(table.rows), "row"), table.kind, "with a header" if table.header else "no header"]
    parts.append("columns " + ",".join(f"{role}={table.label(columns[role])}" for role in CALLED if role in columns))
    used = {table.find(part) for place in columns.values() for part in table.label(place).split("+")}
    if unused := [place for place in range(table.width) if place not in used and kind(table, place) == "text"]:
        parts.append(f"other text, not used: {', '.join(map(table.label, unused[:8]))}")
    if table.left_out:
        parts.append(f"titles or repeated headers left out at line(s) {', '.join(map(str, table.left_out[:20]))}")
    notice(f"{table.path}: {'; '.join(parts)}", once=True)
