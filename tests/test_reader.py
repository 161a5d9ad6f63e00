"""However a table is saved, the reader gives the same cells or says why it cannot."""

import csv
import gzip
import io
import json
import random

import pytest

import grammar
import reader
from cli import UserError
from reader import Format, read_table, tsv

HEADER = ["sentence", "prediction", "category"]
ROWS = [list(row) for row in grammar.corpus()["gen"][::97]]


def read(tmp_path, content, **given):
    (path := tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [cells for _, cells in read_table(path, Format(**given)).rows]


def saved_somehow(rows, rng):
    out, header = io.StringIO(), rng.random() < 0.7
    options = dict(delimiter=rng.choice("\t,;"), lineterminator=rng.choice(("\n", "\r\n", "\r")))
    writer = csv.writer(out, quoting=rng.choice((csv.QUOTE_MINIMAL, csv.QUOTE_ALL)), **options)
    if header:
        writer.writerows([["Results of run 3"], []] * rng.randint(0, 1))
        writer.writerow(map(rng.choice((str.lower, str.upper, str.title)), HEADER))
    for row in rows:
        writer.writerows([row, *[rng.choice(([], ["", "", ""]))] * (rng.random() < 0.1)])
    raw = out.getvalue().encode(rng.choice(("utf-8", "utf-8-sig", "utf-16")))
    return gzip.compress(raw) if rng.random() < 0.2 else raw


def test_an_accent_saved_apart_from_its_letter_is_joined_to_it(tmp_path):
    assert read(tmp_path, "Zoe\u0308 slept .\n") == [["Zo\u00eb slept ."]]


def test_any_way_of_saving_gives_the_same_cells(tmp_path):
    rng = random.Random(0)
    for _ in range(600):
        rows = [list(row) for row in rng.sample(ROWS, rng.randint(1, len(ROWS)))]
        rows[-1][0] = rng.choice(("Zoë’s café", 'The "big" owl', "Ada, Leo; Nina", "A fox")) + " slept ."
        content = saved_somehow(rows, rng)
        assert read(tmp_path, content) == rows, content


def test_damaged_bytes_are_read_or_refused_but_never_crash(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(600):
        content = bytearray(saved_somehow(ROWS[:3], rng))
        for _ in range(3):
            content[rng.randrange(len(content))] = rng.choice(b'"\t\n,;\0\xff{')
        try:
            assert len({len(cells) for cells in read(tmp_path, bytes(content))}) == 1
        except UserError as error:
            refused += 1
            assert "file" in str(error)
    assert 50 < refused < 550


def test_json_lines_and_cells_that_run_over_lines(tmp_path):
    assert read(tmp_path, "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS)) == ROWS
    rows = [[sentence, f"Here it is:\n\n{lf}", category] for sentence, lf, category in ROWS]
    assert read(tmp_path, tsv([HEADER, *rows])) == rows


def test_bare_lfs_are_one_column_for_all_their_commas(tmp_path):
    assert read(tmp_path, "\n".join(row[1] for row in ROWS)) == [[row[1]] for row in ROWS]


def test_stray_quotes_do_not_swallow_rows(tmp_path):
    rows = [["A .", '"owl ( 1 )'], ["B .", "fox ( 1 )"], ["C .", 'hat ( 1 )"']]
    text = "".join("\t".join(row) + "\n" for row in rows)
    with pytest.raises(UserError, match=r"file:1: .*--quotes"):
        read(tmp_path, text)
    assert read(tmp_path, text, quotes="literal") == rows


@pytest.mark.parametrize(
    "content,message",
    [
        (b"", "no rows"),
        (b"sentence\tprediction\n", "no rows"),
        (b"PK\x03\x04", "spreadsheet"),
        (b'[{"sentence": 1},]', "not a valid JSON array"),
        (b'{\n"rows": []}', "one JSON object"),
        (b"[]", "no rows"),
        (b'{"sentence": "a"}\n[1]\n', "file:2: not a JSON object"),
        (b'# run 3\n{"sentence": "a"}\n', "file:1: not a JSON object"),
        (gzip.compress(b"owl ( 1 )\n" * 99)[:-9], "damaged gzip"),
        ("owl ( 1 )".encode("utf-32"), "NUL bytes.*--encoding"),
        (b"sentence,prediction\nA .,agent ( 1 , 2 )\n", "file:2: 3 cells"),
        (b"ok\n" + b"x" * (reader.MAX_LINE + 1), "file:2: .*longer than"),
        (gzip.compress(b"x" * 2**22), "longer than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_the_size_limit_holds_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTES", 2**20)
    with pytest.raises(UserError, match="limit of 1 MiB"):
        read(tmp_path, gzip.compress(b"owl ( 1 )\n" * 2**18))


def test_a_named_encoding_wins(tmp_path):
    assert read(tmp_path, "сова ( 1 )".encode("cp1251"), encoding="cp1251") == [["сова ( 1 )"]]
