import csv
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ratherthan
from ratherthan.cli import run_command
from ratherthan.concepts.names import Name
from ratherthan.errors import RatherthanError

ODD = ["<img src=x onerror=alert(1)>", "=1+1", "$x^$", "[red]x[/red]", 'a "b", c; d', "'=2", "théière", "\x1b[2Jgone"]


@pytest.fixture
def concepts(own_gallery):
    own_gallery.store.names.set_automatic({own_gallery.concepts[0].channels: Name("spout", "a", 0.8)})
    return own_gallery.concepts


@pytest.fixture
def run(own_gallery, capsys):
    def run(*words):
        status = run_command(["concepts", *map(str, words), "--gallery", str(own_gallery.path)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def table(tmp_path):
    def table(text):
        (tmp_path / "in.csv").write_bytes(text.encode())
        return tmp_path / "in.csv"

    return table


def exported(concepts, path):
    concepts.export_names(path)
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_a_manual_name_outranks_until_it_is_cleared(concepts):
    assert concepts.rename(0, " long \n spout ").name == Name("long spout")
    assert concepts.rename(0, "").name == Name("spout", "a", 0.8)


def test_manual_names_survive_reindexing(concepts, own_gallery, model_folder, image_folder):
    concepts.rename(1, "handle")
    concepts.rename(5, "edge", kind="channels")
    again = ratherthan.index(model_folder, image_folder, out=own_gallery.path, names=False, overwrite=True).concepts
    assert (again[1].title, again.get(5, kind="channels").title) == ("handle", "edge")


def test_edits_at_the_same_time_are_all_kept(concepts):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda id: concepts.rename(id, f"name {id}"), range(8)))
    assert [concepts[id].title for id in range(8)] == [f"name {id}" for id in range(8)]


def test_export_then_import_changes_nothing(concepts, tmp_path):
    concepts.rename(1, "handle")
    before = concepts.all()
    concepts.export_names(tmp_path / "names.csv")
    assert concepts.import_names(tmp_path / "names.csv") == {}
    assert concepts.all() == before


def test_an_export_never_replaces_the_gallerys_own_names(concepts, own_gallery):
    with pytest.raises(RatherthanError, match="part of the gallery"):
        concepts.export_names(own_gallery.path / "names.json")
    assert concepts[0].title == "spout"


def test_an_edited_automatic_name_becomes_manual(concepts, tmp_path, table):
    concepts.export_names(tmp_path / "names.csv")
    concepts.import_names(table((tmp_path / "names.csv").read_text().replace("0,spout,", "0,beak,")))
    assert concepts[0].name == Name("beak", "a")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(st.sampled_from(ODD) | st.text(st.characters(codec="utf-8"), max_size=20))
def test_any_name_comes_back_from_the_table_and_never_as_a_formula(concepts, tmp_path, name):
    named = concepts.rename(3, name, kind="channels")
    assert not any(row["name"].startswith(tuple("=+-@")) for row in exported(concepts, tmp_path / "names.csv"))
    concepts.rename(3, None, kind="channels")
    concepts.import_names(tmp_path / "names.csv")
    assert concepts.get(3, kind="channels") == named


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n2,lid\n",
        "\ufeffMy names\r\n\r\nName;ID\r\n lid ;2,0\r\n;\r\n",
        "id\tname\tkind\n2.0\tlid\tGroup",
    ],
)
def test_tables_as_spreadsheets_save_them(concepts, table, text):
    assert concepts.import_names(table(text)) == {concepts[2].channels: "lid"}


def test_channels_outrank_the_id_and_a_blank_name_clears(concepts, table):
    concepts.rename(4, "old")
    listed = " ".join(map(str, reversed(concepts[2].channels)))
    concepts.import_names(table(f"id,name,channels\n1,lid,{listed}\n1,edge,12.0\n4,,\n"))
    assert [concepts[id].title for id in (1, 2, 4)] == ["concept 1", "lid", "concept 4"]
    assert concepts.get(12, kind="channels").title == "edge"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("999,x,,", "no concept 999"),
        ("2.5,x,,", "not a whole number"),
        (",x,,", "no id"),
        ("1,other,,", "Line 2 gives"),
        (f"2,{'x' * 201},,", "200 characters"),
        (f"2,x,{' '.join(map(str, range(48)))},", "--regroup"),
        ("2,x,7,features of 0123456789ab", "own gallery"),
    ],
)
def test_one_bad_row_stops_the_whole_import(concepts, table, row, cause):
    with pytest.raises(RatherthanError, match=f"line 3: .*{cause}"):
        concepts.import_names(table(f"id,name,channels,model\n1,lid,,\n{row}\n"))
    assert concepts[1].name is None


def test_the_commands_keep_names_as_text(concepts, run, table):
    for id, name in enumerate(ODD):
        assert run("name", id, name)[0] == 0
    assert [json.loads(line)["name"] for line in run("list", "--json")[1].splitlines()][: len(ODD)] == ODD
    listed, text = run("list")[1], run("export")[1]
    assert all(name.replace("\x1b", "\\x1b") in listed for name in ODD)
    assert ",'=1+1," in text
    run("name", 1, "")
    assert run("import", table(text))[1] == "Manual names: 1 set, 0 cleared.\n"
    assert concepts[1].title == "=1+1"


def test_the_command_names_single_channels(concepts, run):
    run("name", "--channel", 40, "thin", "edge")
    assert concepts.get(40, kind="channels").title == "thin edge"


@pytest.mark.parametrize(
    "words",
    [["name"], ["name", "lid", 1], ["name", 999, "x"], ["name", 1, "x", "--vocabulary", "v"], ["import", "absent.csv"]],
)
def test_a_mistake_is_one_line(run, words):
    status, out, err = run(*words)
    assert (status, out, err.count("\n")) == (2, "", 1)
