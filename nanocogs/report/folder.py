"""Write into the --out folder, where only a file that is still as we wrote it is ever replaced or deleted."""

import html
from pathlib import Path

from nanocogs import downloads, files
from nanocogs.cli import UserError
from nanocogs.report import compare, formats

LIST = ".nanocogs-report"  # a line for each file that we wrote here: its check sum and its name


def write(folder: Path, texts: dict[str, str]) -> None:
    """Write these files, by name, or none of them. A new page also removes our figures that it no longer has."""
    folder.mkdir(parents=True, exist_ok=True)
    ours = _ours(folder)
    if foreign := [name for name in texts if (folder / name).exists() and name not in ours]:
        path = folder / foreign[0]
        raise UserError(f"{path} would be replaced, and is not as a report left it: move it, or choose another --out")
    # The list comes first, with the old files and the new, so that a kill leaves none of them unclaimed.
    contents = [*ours.items(), *((name, text.encode()) for name, text in texts.items())]
    lines = {f"{downloads.blob_id(content)} {name}\n" for name, content in contents}
    files.write_text(folder / LIST, "".join(sorted(lines)))
    for name in ours.keys() - texts.keys():
        if name.endswith(".svg") and "index.html" in texts:
            (folder / name).unlink()
    for name, text in texts.items():
        files.write_text(folder / name, text)


def _ours(folder: Path) -> dict[str, bytes]:
    """The content of each such file, by name."""
    patterns = "index.html", "tables.*", "comparison.*", "*.svg"
    found = {path.name: path.read_bytes() for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    if not (folder / LIST).exists():
        page = found.get("index.html", b"").decode(errors="replace")
        return {name: found[name] for name in found if _belongs(name, found[name].decode(errors="replace"), page)}
    listed = files.decode((folder / LIST).read_bytes(), folder / LIST).splitlines()
    return {
        name: found[name] for name in found if any(f"{x} {name}" in listed for x in downloads.blob_ids(found[name]))
    }


def _belongs(name: str, text: str, page: str) -> bool:
    """A folder without the list, as earlier releases left theirs: each file must agree with the page."""
    first_line = text.partition("\n")[0].strip()
    if name.startswith("comparison."):
        return (name, first_line) in (
            ("comparison.md", f"## {compare.TITLE}"),
            ("comparison.tsv", "\t".join(compare.COLUMNS)),
        )
    if formats.TITLE not in page:
        return False
    if name in ("tables.md", "tables.csv"):
        title = first_line.removeprefix("## ").replace("\\", "").strip('"')
        return f"<h3>{html.escape(title)}</h3>" in page
    if name.endswith(".svg"):
        return formats.image(formats.Figure(name.removesuffix(".svg"), text)) in page
    return name == "index.html" or (name == "tables.tex" and formats.SMALL_TYPE in text)
