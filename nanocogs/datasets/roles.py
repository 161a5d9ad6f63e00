"""--columns: what it says of a table, and the flag that a refusal offers. columns.py finds the roles that it leaves."""

import re
import shlex
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from nanocogs.cli import UserError, counted, notice
from nanocogs.datasets.columns import CALLED, Columns, Job, Named, Reading, kind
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
    """A column such as a+b or sql.*.1 is made of several, with spaces between them, and is added to the table."""
    if table.find(column) is not None or not re.search("[+*]", column):
        return table, table.find(column)
    places: list[int | None] = []
    for part in column.split("+"):
        matches = [place for place, name in enumerate(table.header or []) if "*" in part and fnmatchcase(name, part)]
        places += matches or [table.find(part.strip())]
    if None in places:
        return table, None
    rows = [(line, [*cells, " ".join(filter(None, (cells[i or 0] for i in places)))]) for line, cells in table.rows]
    return replace(table, header=table.header and [*table.header, column], rows=rows), table.width


def settle(table: Table, given: Format, job: Job, named: Named) -> Columns:
    """The place of each role; or where the table has several readings, a refusal with the flags for the likeliest."""
    reading = Reading(table, job, named)
    found, spare, doubt = reading.columns, reading.spare, reading.doubt
    if not doubt:
        return found
    columns = {role: place for role, place in found.items() if role in ("gold", *job.needed)}
    others = spare + sorted(set(reading.free) - set(spare), key=lambda place: reading.kinds[place] == "numbers")
    others += [place for place in found.values() if place not in columns.values()]
    missing = [role for role in job.needed if role not in columns]
    if len(others) < len(missing):
        raise table.refusal(doubt, f"If it is cut wrongly, pass {cuts(table)}; for two files, see --parallel")
    columns |= dict(zip(missing, others, strict=False))
    rivals = [place for place in spare or others if place not in columns.values()]
    flags = [flag(table, given, columns)]
    if spare and rivals and "sentence" in job.needed:
        flags.append(flag(table, given, columns, sentence=parts_of(table, [columns["sentence"], rivals[0]])))
    if len(columns) == 2 and (reading.ordered or not (spare or missing) or len(missing) == 2):
        flags.append(flag(table, given, dict(zip(columns, reversed(columns.values()), strict=True))))
    flags += [flag(table, given, columns | {role: place}) for place in rivals[:2] for role in missing or columns]
    if "prediction" in columns and "gold" in columns and not job.gold_elsewhere:
        flags.append(flag(table, given, {"prediction": columns["prediction"]}, gold=""))
    if table.may_be_data:
        flags = [flags[0], flag(replace(table, header=None), given, columns)]
    raise table.refusal(doubt, f"Say which, as in {' or '.join(flags)}")


def cuts(table: Table) -> str:
    """The flags that would cut its first row otherwise."""
    names = [name for name in ("tab", "comma", "semicolon") if DELIMITERS[name] in "".join(table.rows[0][1])]
    return " or ".join(f"--delimiter {name}" for name in [*names, "none"])


def parts_of(table: Table, places: list[int]) -> str:
    return "+".join(map(table.label, sorted(places)))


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
