import pickle

import pandas
import pytest
from PIL import Image

from ratherthan import RatherthanError
from ratherthan.data.image_tables import listed_files
from ratherthan.data.labels import names_in
from ratherthan.data.sources import read_images

BOTH = [("miner",), ("rust",), ("miner", "rust"), ()]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "leaf").mkdir()
    for id in range(1, 5):
        Image.new("RGB", (4, 4)).save(tmp_path / "leaf" / f"{id}.jpg")

    def read(text, **options):
        (tmp_path / "t.csv").write_text(text)
        images = read_images(tmp_path / "t.csv", **options)
        assert [one.path for one in images] == [f"leaf/{id}.jpg" for id in range(1, 5)]
        return [tuple(names_in(label)) for label in pickle.loads(pickle.dumps(images.labels()))]

    return read


def column(*cells, header="id,label"):
    return "\n".join([header, *(f'{id},"{cell}"' for id, cell in enumerate(cells, 1))])


@pytest.mark.parametrize("both", ["miner;rust", "rust | miner", "miner, rust", "miner,rust,"])
def test_cells_that_list_known_labels_are_multi_label(read, both):
    assert read(column("miner", "rust", both, "")) == BOTH


def test_lists_and_columns_of_ticks_are_multi_label(read):
    assert read(column("['miner']", "['rust']", "['rust', 'miner']", "[]")) == BOTH
    assert (
        read("ID,Miner,rust\n1,1,0\n2,,yes\n3,TRUE,1.0\n4,0,0", labels=["miner", "rust"], paths="leaf/{id}.jpg") == BOTH
    )
    with pytest.raises(RatherthanError, match="line 3: rust is '2'"):
        read("id,miner,rust\n1,1,0\n2,0,2", labels=["miner", "rust"])


def test_words_that_may_be_one_class_or_two_need_the_option(read):
    table = column("miner", "rust", "miner rust", "rust")
    with pytest.raises(RatherthanError, match=r"'miner rust' may be one class or several labels.*--multi-label"):
        read(table)
    assert read(table, multi_label=True)[2] == ("miner", "rust")
    assert read(table, multi_label=False)[2] == ("miner rust",)
    assert read(column("tench, Tinca tinca", "sea lion", "lion", "lion"))[:2] == [
        ("tench, Tinca tinca",),
        ("sea lion",),
    ]


def test_codes_and_a_single_finding_get_names(read):
    table = column(0, 1, 1, 0, header="id,rust")
    assert read(table, labels="rust")[:2] == [("no rust",), ("rust",)]
    assert read(table, labels="rust", codes={0: "sound", 1: "sick"})[:2] == [("sound",), ("sick",)]
    with pytest.raises(RatherthanError, match="Add 1=NAME"):
        read(table, labels="rust", codes={0: "sound"})
    with pytest.raises(RatherthanError, match=r"first row has: id, rust.*--labels"):
        read(table)


def test_a_name_that_fits_two_files_needs_a_pattern(read, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "2.png")
    with pytest.raises(RatherthanError, match=r"fits both '2.png' and 'leaf/2.jpg'"):
        read(column(*"abab"))
    assert read(column(*"abab"), paths="leaf/{id}.jpg") == [(one,) for one in "abab"]


def test_a_data_frame_reads_as_its_file_does(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pandas.DataFrame({"id": [1.0, 2, 3, 4], "miner": [1, None, 1, 0], "rust": [False, True, True, False]})
    for source, options in (
        (frame, {"labels": ["miner", "rust"]}),
        (frame.set_index("id").assign(labels=[*map(list, BOTH)]), {"paths": "leaf/{id}.jpg"}),
    ):
        images = read_images(source, **options)
        assert [(one.image, one.label.names) for one in images] == [
            (tmp_path.resolve() / f"leaf/{n + 1}.jpg", BOTH[n]) for n in range(4)
        ]
    with pytest.raises(RatherthanError, match="The DataFrame has no column named 'label'"):
        read_images(frame)
    with pytest.raises(RatherthanError, match="--labels is for tables"):
        read_images(tmp_path, labels="rust")


def test_ticks_may_be_spelled_as_a_spreadsheet_formats_them(tmp_path):
    (tmp_path / "a.png").touch()
    (table := tmp_path / "t.csv").write_text("path,miner,rust,phoma\na.png,1.00,0E+00,TRUE\n")
    (listed,) = listed_files(table, tmp_path, {"labels": ["miner", "rust", "phoma"]})
    assert listed.label == "miner + phoma"
