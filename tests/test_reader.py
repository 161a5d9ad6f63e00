"""However a table is saved, the reader gives the same cells or says why it cannot."""

import csv
import gzip
import io
import json
import random

import pytest
from conftest import CASES

from nanocogs.cli import UserError
from nanocogs.datasets import builtin, reader, roles
from nanocogs.datasets.columns import Job
from nanocogs.files import Format, tsv

HEADER = ["sentence", "prediction", "category"]
ROWS = [list(row) for row in builtin.corpus()["gen"][::97]]


def read(tmp_path, content, name="file", **given):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [cells for _, cells in reader.read_table(path, Format(**given)).rows]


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
    for _ in range(300):
        rows = [list(row) for row in rng.sample(ROWS, rng.randint(1, len(ROWS)))]
        rows[-1][0] = rng.choice(("Zoë’s café", 'The "big" owl', "Ada, Leo; Nina", "A fox")) + " slept ."
        content = saved_somehow(rows, rng)
        assert read(tmp_path, content) == rows, content


def test_damaged_bytes_are_read_or_refused_but_never_crash(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        content = bytearray(saved_somehow(ROWS[:3], rng))
        for _ in range(3):
            content[rng.randrange(len(content))] = rng.choice(b'"\t\n,;\0\xff{')
        try:
            assert len({len(cells) for cells in read(tmp_path, bytes(content))}) == 1
        except UserError as error:
            refused += 1
            assert "file" in str(error)
    assert 25 < refused < 275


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
        ("ok\nCafé".encode("cp1252"), "file:2: .*--encoding"),
        (b'a\t"hi"\nb\tbye', "file:1: .*--quotes"),
        (b'a\t"hi"\nsay "b"\t"a ""b"""', "--quotes"),
        (b'"input"\t"output"\n"a \\"b\\""\t"c"', "--quotes"),
        (b"Model:\tT5\nsentence\tgold\na b\tc", "file:2: .*rows above it"),
        (b"PK\x03\x04", "spreadsheet"),
        (b'[{"sentence": 1},]', "file:1: not valid JSON"),
        (b'{\n"rows": []}', "no table"),
        (b'{"train": [{"a": 1}], "test": [{"a": 2}]}', "several tables"),
        (b'[\n{"a": 1},\n{"a" 2}\n]', "file:3: not valid JSON"),
        (b"[]", "no rows"),
        (b'[{"text": "a"}, ["b"], "c"]', "file:2: not a JSON object"),
        (b"```tsv\na\tb\n```\n", "code fence"),
        (b'{"sentence": "a"}\n[1]\n', "file:2: not a JSON object"),
        (b'# run 3\n{"sentence": "a"}\n', "file:1: not valid JSON"),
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


def test_json_escapes_and_no_break_spaces_are_cleaned_as_other_text_is(tmp_path):
    assert read(tmp_path, "A\xa0fox ran .") == [["A fox ran ."]]
    assert read(tmp_path, json.dumps({"text": "Zoe\u0308\xa0ran \ud83d"})) == [["Zo\u00eb ran ?"]]


@pytest.mark.parametrize("text", ["The πr was big .", "한 흙", "Iğdır'a İzmir'den", "जेरी को बताओ"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_encoding_that_is_named_for_another_file_garbles_nothing(tmp_path, text, encoding):
    content = f"{text}\n".encode(encoding)
    assert read(tmp_path, content) == read(tmp_path, content, encoding=encoding) == [[text]]
    with pytest.raises(UserError, match="--encoding"):
        read(tmp_path, content, encoding="cp1252")


@pytest.mark.parametrize(
    "text,output",
    [
        ('a\t"Go," she said\nb\tc', '"Go," she said'),
        ('a\tSELECT x WHERE y = "z"\nb\tc', 'SELECT x WHERE y = "z"'),
        ('a\t"""hi"""\nb\tc', '"hi"'),  # pandas
        ('a\t"f(1, 2)"\nb\tc', "f(1, 2)"),  # Excel
        ('"a"\t"hi"\t1\n"b"\t"c"\tNA', "hi"),  # R
        ('input,output\na, "f(""x"" , 2)" \nb,c', 'f("x" , 2)'),
        ('input\toutput\na\t"if x:\n\ty()"\nb\tc', "if x:\n\ty()"),
    ],
)
def test_quotes_are_taken_off_only_where_a_program_put_them(tmp_path, text, output):
    assert [cells[1] for cells in read(tmp_path, text)] == [output, "c"]


@pytest.mark.parametrize(
    "lines",
    [
        ["SELECT a,b FROM t", "SELECT a, COUNT(*) FROM t;", "SELECT a,c FROM t"],
        ["SELECT a, COUNT(*) FROM t;", "SELECT b, MAX(c) FROM t;"],
        ["SELECT a FROM t;", "SELECT b FROM t;"],
        ["SELECT name, type, age FROM t", "SELECT a, b FROM t"],
        ["Text, images and sound were lost.", "Later, a cat slept."],
        ["forward(3);left(90)", "wait(5);forward(1)"],
        ["Text, images and sound", "A cat slept."],
        ["It costs 1,000 dollars."],
        ['"Go, now."', "She left."],
        ["sentence", "A cat slept."],
    ],
)
def test_plain_lines_stay_as_they_are(tmp_path, lines):
    assert read(tmp_path, "\n".join(lines), "a.txt") == [[line] for line in lines]


@pytest.mark.parametrize(
    "name,rows,first",
    [
        ("dialogue.txt", 2, ['"The horse fell."']),
        ("heading_word.txt", 4, ["Birds fly"]),
        ("table.txt", 3, ["control", "1", "The nurse opened a window."]),
    ],
)
def test_text_files(name, rows, first):
    table = reader.read_table(CASES / "stimuli" / name)
    assert (len(table.rows), table.rows[0][1]) == (rows, first)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32", "cp1252"])
def test_encodings_that_need_their_name(tmp_path, encoding):
    assert read(tmp_path, "Zoë ran .\rSo did I .".encode(encoding), encoding=encoding)[0] == ["Zoë ran ."]


def test_json_arrays(tmp_path):
    objects = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    assert read(tmp_path, json.dumps(objects, indent=1)) == read(tmp_path, json.dumps(ROWS)) == ROWS
    assert read(tmp_path, json.dumps(["a", "", "b"])) == [["a"], [""], ["b"]]
    assert len(read(tmp_path, json.dumps(["a" * 1000] * 2200))) == 2200  # on one long line


def sentences(tmp_path, text, columns=None, name="file"):
    (path := tmp_path / name).write_text(text)
    table, places = roles.read(path, Format(roles=columns), Job(["sentence"], ["sentence"]))
    return [cells[places["sentence"]] for _, cells in table.rows]


@pytest.mark.parametrize("heading", ["Sources", "Text", "Sentences"])
@pytest.mark.parametrize(
    "above", [["A cat slept."], ["A cat slept.", "A dog ran."], ["a cat slept"], ["A cat", "A dog"]]
)
def test_a_heading_among_sentences_is_no_header(tmp_path, above, heading):
    lines = [*above, heading, "The girl smiled."]
    assert sentences(tmp_path, "\n".join(lines)) == lines


def test_one_column_has_a_header_by_its_kind_of_file_or_by_name(tmp_path):
    assert sentences(tmp_path, "text\nA\ntext\nends", name="a.csv") == ["A", "text", "ends"]
    assert sentences(tmp_path, 'Sentence\n"Then, it fell."\nIt rose.', name="a.csv") == ["Then, it fell.", "It rose."]
    assert sentences(tmp_path, "item\nIt fell.", "sentence=item") == ["It fell."]


def test_what_is_left_out_is_said_once(tmp_path, capsys):
    for _ in range(2):
        assert sentences(tmp_path, "List A\n\nn\ttext\n1\tA b.\nn\ttext\n2\tC d.") == ["A b.", "C d."]
    (line,) = capsys.readouterr().err.splitlines()
    assert "2 rows; tab-separated; with a header; columns sentence=text" in line and line.endswith("line(s) 1, 5")


@pytest.mark.parametrize(
    "name,text,column",
    [
        ("a.csv", "item,cond,stimulus,list\n1,short,A fox ran.,A\n2,long,It fell.,B", "stimulus"),
        ("a.txt", "item;Time (ms);my stimulus\n1;310;A fox ran.\n2;295;It fell.", "my stimulus"),
        ("A.CSV", "1,short,A fox ran.\n2,long,It fell.", "3"),
        ("a.csv", ",0\n0,A fox ran.\n1,It fell.", "2"),
        ("a.tsv", "ab01\t1\t\tA fox ran.\nab01\t0\t*\tIt fell.", "4"),
        ("a.txt", "1\ttarget\tA fox ran.\n2\tfiller\tIt fell.", "3"),
        ("a.json", '[{"n": 1, "a": [{"said": "A fox ran."}]}, {"n": 2, "a": [{"said": "It fell."}]}]', "a.0.said"),
    ],
)
def test_the_one_column_of_text_is_the_sentence_whatever_its_name(tmp_path, name, text, column):
    assert sentences(tmp_path, text, name=name) == ["A fox ran.", "It fell."]
    assert sentences(tmp_path, text, f"sentence={column}", name) == ["A fox ran.", "It fell."]


def test_a_list_of_texts_needs_the_number_of_its_item(tmp_path):
    text = '{"text": ["A fox ran.", "It fell."]}'
    with pytest.raises(UserError, match="text.0='A fox ran.', text.1='It fell.'"):
        sentences(tmp_path, text, name="a.jsonl")
    assert sentences(tmp_path, text, "sentence=text.0", "a.jsonl") == ["A fox ran."]
    assert sentences(tmp_path, '{"text": ["A fox ran."]}\n{"text": []}\n{"text": null}') == ["A fox ran.", "", ""]


def test_fields_that_few_rows_have_do_not_widen_the_table(tmp_path):
    text = "".join(json.dumps({"text": "A fox ran.", f"key{i}": i}) + "\n" for i in range(3000))
    assert read(tmp_path, text) == [["A fox ran."]] * 3000


def test_with_column_numbers_only_our_names_make_a_header(tmp_path):
    assert sentences(tmp_path, "short\tHello\nlong\tA fox ran.", "sentence=2") == ["Hello", "A fox ran."]
    assert sentences(tmp_path, "kind\ttext\nshort\tA fox ran.", "sentence=2") == ["A fox ran."]
    assert sentences(tmp_path, "n\ttext\n1\tA fox ran.", "skip,sentence") == ["A fox ran."]
    assert sentences(tmp_path, "kind\tMy Words\nshort\tA fox ran.", "skip,sentence") == ["My Words", "A fox ran."]


@pytest.mark.parametrize("columns", ["Sentence = my_words", "sentence=My Words"])
def test_ways_to_name_a_column(tmp_path, columns):
    assert sentences(tmp_path, "no\tMy Words\n1\tA fox ran.", columns) == ["A fox ran."]


@pytest.mark.parametrize(
    "columns,message",
    [
        ("sentence=0", "no column '0'"),
        ("sentence=3", "no column '3'.* 1='n', 2='text'"),
        ("sentence=txet", "no column 'txet'"),
        ("sentence", "it has 2 columns"),
        ("sentense=2", "expected ROLE=COLUMN"),
        ("sentence=1,sentence=2", "at most once"),
        ("sentence=2,skip", "expected ROLE=COLUMN"),
        ("prediction=2", "no use for prediction"),
    ],
)
def test_wrong_columns_are_refused_though_the_file_needs_none(tmp_path, columns, message):
    with pytest.raises(UserError, match=message):
        sentences(tmp_path, "n\ttext\n1\tA fox ran.", columns)
