import csv

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ratherthan.data.tables import Row, read_lines, read_table, write_table
from ratherthan.errors import RatherthanError

COLUMNS = {"id": ["concept id"], "name": [], "channels": []}
EXPECTED = [{"id": "0", "name": "décor, blue", "channels": "1 2"}, {"id": "1", "name": "", "channels": ""}]


def read(tmp_path, content):
    (path := tmp_path / "names.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, COLUMNS, optional=["channels"])


@pytest.mark.parametrize(
    "text",
    [
        'id,name,channels\n0,"décor, blue",1 2\n1,,',
        '\ufeffid,name,channels\r\n0,"décor, blue",1 2\r\n1\r\n',
        'id,name,channels\r0,"décor, blue",1 2\r1,,\r',
        "sep=;\nid;name;channels\n0;décor, blue;1 2\n1;;\n",
        "Concept_ID\tNAME\tChannels\n0\tdécor, blue\t1 2\n1\t\t\n",
        "Names, by id;;\n;;\nid;name;channels\n\n0;décor, blue;1 2\n;;\n1;;\n",
        ' id , name , channels\n 0 , "décor, blue" , 1 2\xa0\n1, ,\n',
        ',channels,note,"name",id,\n,1 2,x,"décor, blue",0,\n,,,,1,,,\n',
        'id,name,channels\n0,"décor, blue",1 2\nid,name,channels\n1,,\n',
        '```csv\nid,name,channels\n0,"décor, blue",1 2\n1,,\n```\n',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    assert [row.cells for row in read(tmp_path, text)] == EXPECTED


def test_rows_know_their_line_and_an_absent_optional_column_is_blank(tmp_path):
    rows = read(tmp_path, 'Title\n\nid,name\n0,"two\nlines"\n\n1,b\n')
    assert [(row.line, row["name"], row["channels"]) for row in rows] == [(4, "two\nlines", ""), (7, "b", "")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,name\n0,décor".encode("cp1252"), "CSV UTF-8"),
        ("id,name\n0,a".encode("utf-16"), "CSV UTF-8"),
        ("", "no column named 'id' or 'name'"),
        ("id,title\n0,a", "no column named 'name'"),
        ("id,name,Name\n0,a,b", "two columns named 'name'"),
        ("id,name\n0,a\n1,floral, blue", "line 3: there are more cells"),
        ('id,name\n0,"a\n1,b\n', "line 2: a double quote is never closed"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(RatherthanError, match=message):
        read(tmp_path, content)


def test_missing_files_are_named(tmp_path):
    for name in ("gone.csv", "gone.parquet"):
        with pytest.raises(RatherthanError, match=f"{name} cannot be read"):
            read_table(tmp_path / name, COLUMNS)


def test_parquet(tmp_path):
    path = tmp_path / "names.parquet"
    table = {"ID": [0, 1], "name": ["décor, blue", None], "channels": ["1 2", ""], "other": [[b"1"], [b"2"]]}
    pyarrow.parquet.write_table(pyarrow.table(table), path)
    assert read_table(path, COLUMNS) == [Row(1, EXPECTED[0]), Row(2, EXPECTED[1])]
    with pytest.raises(RatherthanError, match="neither text nor numbers"):
        read_table(path, {"other": []})
    path.write_text("id,name")
    with pytest.raises(RatherthanError, match="not a whole Parquet"):
        read_table(path, COLUMNS)


def test_vocabulary(tmp_path):
    (path := tmp_path / "words.txt").write_bytes("\ufeff# Parts\r\nspout \r\n\r\n C# logo\r\ndécor".encode())
    assert read_lines(path) == ["spout", "C# logo", "décor"]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_table(path := tmp_path / "a.csv", ["a", "b"], [["=1+1", -2], ["\t@x", -0.5], ["'tis", None]])
    assert path.read_bytes() == b"a,b\r\n'=1+1,-2\r\n'@x,-0.5\r\n'tis,\r\n"
    write_table(path, ["a"], [["é"]])
    assert path.read_bytes() == b"\xef\xbb\xbfa\r\n\xc3\xa9\r\n"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text() | st.text("'=+-@\",;|\t\r\n x`"), max_size=5))
@example(["'=x", "''-x", "'", "a\n```\nb", "id;name;channels"])
def test_any_name_round_trips_and_none_is_a_formula(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_table(path, ["id", "name"], enumerate(names))
    rows = read_table(path, COLUMNS, optional=["channels"])
    assert [row["name"] for row in rows] == [name.strip() for name in names]
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert not any(name.lstrip().startswith(tuple("=+-@")) for _, name in csv.reader(file))
