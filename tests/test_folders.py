"""Users' folders and files of pairs, SLOG and SCAN, and the dev set that is held out of train."""

import gzip
import json
from collections import Counter

import pytest
from conftest import CASES, real

import data
from data import Row
from nanocogs import downloads
from nanocogs.cli import UserError
from nanocogs.datasets import builtin, folders, pairs
from nanocogs.files import Format, tsv

PAIRS = [Row("which trains stop", "list(train(stop))", "all"), Row("count the buses", "count(bus)", "all")]


def saved(path, template, header=""):
    path.write_text(header + "".join(template.format(i, *row) + "\n" for i, row in enumerate(PAIRS)))
    return path


@pytest.mark.parametrize(
    "name,header,template,columns",
    [
        ("a.csv", "no,question,program\n", "{0},{1},{2}", "sentence=question,gold=program"),
        ("a.csv", "English,Parse\n", "{1},{2}", "sentence=english,gold=parse"),
        ("a.csv", "question,program\n", "{1},{2}", "sentence=question,gold=program"),
        ("a.tsv", "id\tsentence\tprogram\n", "{0}\t{1}\t{2}", "sentence=sentence,gold=program"),
        ("a.tsv", "", "q-{0}\t{1}\t{2}", "sentence=2,gold=3"),
        ("a.tsv", "", "easy\t{1}\t{2}", "sentence=2,gold=3"),
    ],
)
def test_two_columns_of_text_under_any_names(tmp_path, name, header, template, columns):
    path = saved(tmp_path / name, template, header)
    assert [row[:2] for row in pairs.read_rows(path)] == [row[:2] for row in PAIRS]
    assert pairs.read_rows(path, Format(roles=columns)) == PAIRS


@pytest.mark.parametrize(
    "text,first",
    [
        ("jump,I_JUMP\nwalk twice,I_WALK I_WALK\njump twice,I_JUMP I_JUMP", "jump"),
        ("walk twice,I_WALK I_WALK,\njump,I_JUMP,", "walk twice"),
        ("dax,red\ndax fep,red red red", "dax"),
        ("question,answer\nred,rouge\nblue,bleu", "red"),
        ("input,output\n12,twelve\n7,seven", "12"),
    ],
)
def test_layouts_that_need_no_columns(tmp_path, text, first):
    (path := tmp_path / "a.csv").write_text(text)
    assert pairs.read_rows(path)[0].sentence == first


@pytest.mark.parametrize(
    "name,text",
    [
        ("a.tsv", "short\tA cat slept .\nlong\tA dog ran ."),
        ("a.csv", "Yesterday, the cat slept.\nLater, a dog ran."),
        ("a.csv", "Later in the day, a dog ran"),
    ],
)
def test_bare_sentences_are_never_labels_or_fragments(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(UserError, match="--columns sentence="):
        pairs.read_rows(path, bare=True)


@pytest.mark.parametrize(
    "line,message",
    [
        ("A fox .\t\tx", "no gold"),
        ("A fox .\tfox ( 1 )", "no category"),
        ("A fox .\tfox ( 1\tx", "not a logical form"),
        ("A fox .\tfox ( 1 )\tx\ty", "4 cells"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, line, message):
    (path := tmp_path / "train.tsv").write_text(tsv(builtin.corpus()["dev"][:50]) + line)
    with pytest.raises(UserError, match=rf"train.tsv:51: .*{message}"):
        pairs.read_rows(path)


def test_a_header_may_put_the_columns_in_any_order(tmp_path):
    (path := tmp_path / "x.csv").write_text('id,Category,LF,Sentence\n1,mine,"p ( 1 , 2 )",A fox .\n')
    assert pairs.read_rows(path) == [Row("A fox .", "p ( 1 , 2 )", "mine")]


def test_a_named_encoding_reaches_the_files_of_a_folder(tmp_path):
    (tmp_path / "test.tsv.gz").write_bytes(gzip.compress("Сова .\tсова ( 1 )\n".encode("cp1251")))
    assert data.find(str(tmp_path), given=Format("cp1251")).rows("test") == [Row("Сова .", "сова ( 1 )", "all")]


def test_without_a_dev_file_part_of_train_is_held_out(tmp_path, capsys):
    (tmp_path / "train.tsv").write_text(tsv(builtin.corpus()["train"][-400:]))
    dataset = data.find(str(tmp_path))
    train, dev = dataset.train_and_dev()
    assert "no dev file" in capsys.readouterr().err and (train, dev) == dataset.train_and_dev()
    assert len(train) + len(dev) == 400 and 15 < len(dev) < 25 and not set(train) & set(dev)
    assert dataset.record()["dev_held_out"]
    with pytest.raises(UserError, match="no gen file; its splits are train"):
        dataset.rows("gen")


@pytest.mark.parametrize(
    "split,source,target",
    [
        ("train", "train.src", "train.tgt"),
        ("dev", "val.source", "val.target"),
        ("test", "src-test.txt", "tgt-test.txt"),
    ],
)
def test_parallel_files(tmp_path, split, source, target):
    (tmp_path / source).write_text('source\n"a", she said\n\n')
    with pytest.raises(UserError, match="which column holds the gold"):
        data.find(str(tmp_path)).rows(split)
    (tmp_path / target).write_text("target\r\nb\ta")
    dataset = data.find(str(tmp_path))
    assert dataset.rows(split) == [Row("source", "target", "all"), Row('"a", she said', "b\ta", "all")]
    before = dataset.record()["checksums"][split]
    (tmp_path / target).write_text("target\n")
    assert dataset.record()["checksums"][split] != before
    with pytest.raises(UserError, match=f"has 2 lines, but {target} has 1"):
        dataset.rows(split)


@pytest.mark.parametrize(
    "text,columns",
    [
        ("hello\tgreet\nwhich trains stop\tlist(train)", "sentence=1,gold=2"),
        ("text\tenvoyer\nwalk\tmarcher", "sentence=1,gold=2"),
        ("send it\toutput\nwhich trains stop\tlist(train)", "sentence=1,gold=2"),
        ("input\toutput\nwalk\tmarcher\nrun\tcourir", "sentence=1,gold=2"),
        ("text\tsend(text)\nwhich trains stop\tlist(train)", "sentence=1,gold=2"),
    ],
)
def test_a_first_pair_is_no_header(tmp_path, text, columns):
    (path := tmp_path / "a.tsv").write_text(text)
    assert len(pairs.read_rows(path, Format(roles=columns))) == 2


@pytest.mark.parametrize("columns", [None, "sentence=1,gold=2"])
def test_the_first_pair_of_a_file_of_terms(columns):
    assert len(data.find(str(CASES / "training/first_pair.tsv"), given=Format(roles=columns)).rows("train")) == 4


@pytest.mark.parametrize(
    "text",
    [
        "natural language question,sql query text\nwhat is it called,SELECT a FROM b",
        "show it to me now,output\nred,rouge",
    ],
)
def test_a_first_row_that_may_be_either_is_refused(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match="may be a header, or data.* --columns sentence=1,gold=2"):
        pairs.read_rows(path)


def test_sql_is_three_pairs_of_strings():
    rows = data.find(str(CASES / "scores/sql.tsv")).rows("train")
    assert len(rows) == 3 and rows[1].lf == "SELECT * FROM t WHERE id IN (1, 2)" and not data.has_lfs(rows)


@pytest.mark.parametrize(
    "template,columns,exposure",
    [
        ("{0}\t{1}\t{2}", "sentence=2,gold=3", "A cat slept .\tcat ( 1 )\tmine"),
        ("{0}\t{1}\t{2}", "sentence=2,gold=3", "7\tA cat slept ."),
        ("{1}\t{2}", "sentence=2", "7\tA cat slept ."),
    ],
)
def test_columns_for_one_file_leave_the_other_alone(tmp_path, template, columns, exposure):
    (other := tmp_path / "more.tsv").write_text(exposure)
    given = Format(roles=columns, shared=True)
    dataset = data.find(str(saved(tmp_path / "a.tsv", template)), given=given)
    assert dataset.rows("train") == PAIRS and dataset.record()["format"] == {"roles": columns, "shared": True}
    assert [row.sentence for row in pairs.read_rows(other, given, bare=True)] == ["A cat slept ."]


def test_valid_is_dev():
    dataset = data.find(str(CASES / "training/valid"))
    train, dev = dataset.train_and_dev()
    assert (len(train), [row.sentence for row in dev]) == (4, ["count trains to Bath"])
    assert list(dataset.record()["checksums"]) == ["train", "dev", "test"] and "dev_held_out" not in dataset.record()


@pytest.mark.parametrize(
    "split,first,second",
    [("dev", "dev.txt", "valid.tsv"), ("dev", "val.csv", "validation.jsonl"), ("train", "train.tsv", "train.csv")],
)
def test_of_two_files_for_a_split_the_one_that_is_not_read_is_named(tmp_path, capsys, split, first, second):
    (tmp_path / second).touch()
    assert data.find(str(tmp_path)).files == {split: tmp_path / second}
    (tmp_path / first).touch()
    assert data.find(str(tmp_path)).files == {split: tmp_path / first}
    assert f"{second} is not read" in capsys.readouterr().err


def test_stored_runs_keep_their_held_out_sentences_and_check_sums(tmp_path):
    words = "जेरी को बताओ किताब दो राम सीता घर".split()
    pairs = [(f"{a} {b} {words[i % 8]}ी{i % 47}", "x") for i, (a, b) in enumerate((a, b) for a in words for b in words)]
    (path := tmp_path / "a.tsv").write_bytes(tsv(pairs).encode())
    dataset = data.find(str(path))
    assert [i for i, row in enumerate(dataset.rows("train")) if row in dataset.train_and_dev()[1]] == [2, 3, 4]
    assert dataset.record()["checksums"] == {"train": "bd1e8718d7672efda789bbec534397df1a07d53c"}


@pytest.mark.parametrize(
    "name,made,captioned",
    [
        ("mine", None, False),
        ("cogs", None, True),
        ("copied", None, True),  # its train is a published file
        ("split", {"source": {"name": "mine"}, "flags": {"sample": 0}}, False),
        ("split", {"source": {"name": "mine"}, "flags": {"sample": 9}}, True),
        ("split", {"source": {"name": "builtin"}, "flags": {}}, True),
    ],
)
def test_only_what_could_pass_for_a_benchmark_is_captioned(tmp_path, monkeypatch, name, made, captioned):
    (folder := tmp_path / name).mkdir()
    train = saved(folder / "train.tsv", "{1}\t{2}")
    saved(folder / "test.tsv", "{1} now\t{2}")
    if made:
        (folder / folders.MADE).write_text(json.dumps(made))
    if name == "copied":
        monkeypatch.setitem(downloads.CHECKSUMS, "cogs", (downloads.blob_id(train.read_bytes()), "", "", ""))
    assert ("is not the benchmark" in " ".join(data.find(str(folder)).describe("test", True).caveats)) == captioned


def test_a_copy_of_a_published_set_is_known_with_windows_line_ends(tmp_path, monkeypatch):
    content = tsv(PAIRS).encode()
    monkeypatch.setitem(downloads.CHECKSUMS, "cogs", ("", "", downloads.blob_id(content)))
    (tmp_path / "test.tsv").write_bytes(content.replace(b"\n", b"\r\n"))
    record = data.find(str(tmp_path)).record()
    assert (record["benchmark"], record["official"]) == ("cogs", ["test"])


def test_scan_is_read_in_silence_whatever_the_flags(capsys):
    dataset = data.find(real("scan_length").name, given=Format(delimiter="none", roles="sentence=2"))
    assert dataset.record()["official"] == ["train", "test"] and len(dataset.rows("test")) == 3920
    assert not data.has_lfs(dataset.rows("test")) and capsys.readouterr().err == ""


def test_slogs_gen_is_read_from_its_locked_archive():
    assert list(Counter(row.category for row in real("slog").rows("gen")).values()) == [1000] * 17


def test_a_header_that_names_one_column_and_agrees_with_the_usual_order(tmp_path):
    (tmp_path / "a.csv").write_text("input,program\n" + "".join(f"{row.sentence},{row.lf}\n" for row in PAIRS))
    assert pairs.read_rows(tmp_path / "a.csv") == PAIRS
