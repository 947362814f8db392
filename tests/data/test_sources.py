import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import Subset, TensorDataset

from ratherthan.data.decode import open_image
from ratherthan.data.sources import Sample, read_images
from ratherthan.errors import RatherthanError

DATA = Path(__file__).parents[3] / "shared" / "data"


def make(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 2), "red").save(root / path, "PNG")
    return root


def listed(images):
    assert images.labels() == [sample.label for sample in images]
    return [(sample.path, sample.label) for sample in images]


def test_a_folder_as_people_have_it(tmp_path, capsys):
    kept = ["a 'b'/deep/er/1.JPG", "cafe\u0301/2.HeIc", "花瓶/3.png"]
    junk = [
        "花瓶/._3.png",
        "花瓶/Thumbs.db",
        ".DS_Store",
        "__MACOSX/a/1.jpg",
        "花瓶/.ipynb_checkpoints/3.png",
    ]
    images = read_images(make(tmp_path, *reversed(kept), *junk, "notes/readme.txt"))
    assert listed(images) == list(zip(kept, ["a 'b'", "café", "花瓶"], strict=True))
    assert (images.root, images.splits, images[-1].image) == (tmp_path, {}, tmp_path / kept[2])
    assert capsys.readouterr().err == ""


def test_splits_survive_subsets_and_pickling(tmp_path):
    images = read_images(make(tmp_path, "Train/a/1.png", "Train/b/2.png", "VALID/a/3.png", "test/b/4.png"))
    assert images.splits == {"train": [0, 1], "val": [2], "test": [3]}
    part = pickle.loads(pickle.dumps(images.subset([3, 1, 0])))
    assert listed(part) == [("test/b/4.png", "b"), ("Train/b/2.png", "b"), ("Train/a/1.png", "a")]
    assert part.splits == {"train": [1, 2], "test": [0]}
    assert read_images(part) is part


def test_a_train_among_cars_is_a_class(tmp_path):
    images = read_images(make(tmp_path, "car/1.png", "train/steam/2.png"))
    assert (images.labels(), images.splits) == (["car", "train"], {})


def test_what_is_left_out_or_doubtful_is_noted(tmp_path, capsys):
    make(tmp_path, "train/a/1.png", "train/A/2.png", "train/a/3.NEF", "test/4.png", "extra/a/5.png", "6.png")
    assert len(read_images(tmp_path)) == 2
    notes = capsys.readouterr().err
    assert "3 images outside the class folders of the splits (6.png, extra/a/5.png, test/4.png)" in notes
    assert "1 image in an unsupported format (train/a/3.NEF)" in notes
    assert "'A' and 'a' look alike" in notes


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = make(tmp_path, "data/a/1.png", "elsewhere/2.png") / "data"
    links = {"b": "../elsewhere", "a/again": "..", "a/up": "../..", "a/self": "self", "a/gone.png": "x"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    assert listed(read_images(root)) == [("a/1.png", "a"), ("a/gone.png", "a"), ("b/2.png", "b")]


@pytest.mark.parametrize(
    ("files", "given_path", "message"),
    [
        ([], "gone", "does not exist"),
        ([], "x" * 300, "cannot be read|does not exist"),
        ([".DS_Store"], "", "holds no images"),
        (["1.png"], "", "no class subfolders"),
        (["train/1.png", "test/2.png"], "", "no class subfolders"),
        (["1.png"], "1.png", "single image"),
        (["a.zip"], "a.zip", "Unpack"),
    ],
    ids=range(7),
)
def test_a_wrong_path_says_why(tmp_path, files, given_path, message):
    with pytest.raises(RatherthanError, match=message):
        read_images(make(tmp_path, *files) / given_path)


def test_a_table_keeps_its_order_and_its_labels_are_names(tmp_path):
    make(tmp_path, "img/b.png", "img/a.png")
    text = f"File name;Class;Split\r\nimg\\b.png;07;Validation\r\n{tmp_path}/img/a.png;vase;train\r\n"
    (tmp_path / "list.csv").write_bytes(text.encode("utf-8-sig"))
    images = pickle.loads(pickle.dumps(read_images(str(tmp_path / "list.csv"))))
    assert listed(images) == [("img/b.png", "07"), ("img/a.png", "vase")]
    assert (images.splits, images[0].image) == ({"train": [1], "val": [0]}, tmp_path / "img/b.png")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "lists no images"),
        ("a.png,,", "line 2: the label is blank"),
        ("a.png,x,train\na.png,x,tset", "line 3: 'tset' is no split"),
        ("b.png,x,", "relative to the table"),
    ],
)
def test_a_wrong_table_says_why(tmp_path, rows, message):
    (make(tmp_path, "a.png") / "list.csv").write_text(f"path,label,split\n{rows}")
    with pytest.raises(RatherthanError, match=message):
        read_images(tmp_path / "list.csv")


def test_an_image_folder_gives_names(tmp_path):
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import ToTensor

    make(tmp_path, "teapot/1.png", "vase/2.png", "vase/3.png")
    nested = Subset(Subset(ImageFolder(tmp_path), [2, 1, 0]), torch.tensor([0, 2]))
    assert list(read_images(nested)) == [
        Sample(tmp_path / "vase/3.png", "vase", "vase/3.png"),
        Sample(tmp_path / "teapot/1.png", "teapot", "teapot/1.png"),
    ]
    sample = read_images(ImageFolder(tmp_path, ToTensor()))[1]
    assert (sample.image[:, 0, 0].tolist(), sample.label, sample.path) == ([1, 0, 0], "vase", "vase/2.png")
    assert read_images(ImageFolder(tmp_path, target_transform=[849, 883].__getitem__)).labels() == [
        849,
        883,
        883,
    ]
    own_loader = ImageFolder(tmp_path, loader=lambda _: Image.new("L", (1, 1)))
    assert read_images(own_loader)[0].image.size == (1, 1)


def test_a_hugging_face_dataset_gives_names_and_undecoded_images(tmp_path):
    datasets = pytest.importorskip("datasets")
    file = make(tmp_path, "1.png") / "1.png"
    features = datasets.Features(photo=datasets.Image(), kind=datasets.ClassLabel(names=["vase", "teapot"]))
    photos = [str(file), {"bytes": file.read_bytes(), "path": None}]
    dataset = datasets.Dataset.from_dict({"photo": photos, "kind": [1, 0]}, features)
    images = read_images(dataset.select([1, 0]).with_format("torch"))
    assert list(images) == [Sample(file.read_bytes(), "vase", None), Sample(file, "teapot", "1.png")]
    assert dataset[0]["photo"].size == (4, 2)
    both = read_images(datasets.DatasetDict(validation=dataset.select([1]), train=dataset))
    assert (both.splits, both[1].label) == ({"train": [1, 2], "val": [0]}, "teapot")
    with pytest.raises(RatherthanError, match="no label"):
        read_images(datasets.Dataset.from_dict({"photo": photos, "kind": [1, -1]}, features))


def test_pairs_of_every_kind():
    picture, tensor = Image.new("RGB", (1, 1)), torch.zeros(3, 1, 1)
    images = read_images([("a/1.png", np.str_("7")), [picture, np.int64(2)], (tensor, torch.tensor(3))])
    assert listed(images) == [("a/1.png", "7"), (None, 2), (None, 3)]
    assert [type(label) for label in images.labels()] == [str, int, int]
    assert images[0].image == Path("a/1.png")
    assert images[2].image is tensor
    assert read_images(TensorDataset(torch.zeros(2, 3, 1, 1), torch.tensor([5, 4]))).labels() == [5, 4]


def test_a_dataset_is_read_only_where_asked():
    asked = []

    class Lazy:
        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            asked.append(index)
            return b"", index

    assert read_images(Lazy()).subset([5, 70])[1].label == 70
    assert asked == [70]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no images"),
        (iter([]), "cannot be read from a list_iterator"),
        ([3], "not a pair"),
        ([(None, 0)], "Image 0 is a NoneType"),
        ([("a.png", 0.5)], "label of image 0 is 0.5"),
        ([("a.png", torch.tensor([0, 1]))], "label of image 0"),
    ],
)
def test_wrong_objects_say_why(source, message):
    with pytest.raises(RatherthanError, match=message):
        read_images(source).labels()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-9, 8), min_size=3), st.lists(st.integers(0, 2)))
def test_subsets_compose_like_list_indexing(outer, inner):
    images = read_images([(b"", label) for label in range(9)])
    assert images.subset(outer).subset(inner).labels() == [outer[index] % 9 for index in inner]


@pytest.mark.skipif(not DATA.exists(), reason="needs the shared data")
def test_real_photos():
    images = read_images(DATA / "teapot_vase")
    assert (images.labels().count("teapot"), images.labels().count("vase")) == (122, 119)
    assert set(images.splits) == {"train", "test"}
    assert open_image(images[0].image).mode == "RGB"
