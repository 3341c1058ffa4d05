import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fracsrf_pl.datamodules import images
from fracsrf_pl.datamodules.folder import ImageFolder
from fracsrf_pl.datamodules.images import read_header, read_image
from fracsrf_pl.errors import UserError
from tests.samples import write_textures

RAMP = (np.add.outer(np.arange(16) * 4, np.arange(24) * 8)).astype(np.uint8)
SPEC = {"classes": [], "channels": 3, "height": 16, "width": 24, "scale": None}


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save(path, exif=exif)


WRITERS = {
    "grey.PNG": lambda path: Image.fromarray(RAMP).save(path),
    "palette.gif": lambda path: Image.fromarray(RAMP).convert("P").save(path),
    "rgba.png": lambda path: Image.fromarray(RAMP).convert("RGBA").save(path),
    "cmyk.JPG": lambda path: Image.fromarray(RAMP).convert("CMYK").save(path, quality=98),
    "deep.png": lambda path: Image.fromarray(RAMP.astype(np.uint16) * 257).save(path),
    "deep.pgm": lambda path: Image.fromarray(RAMP.astype(np.uint16) * 257).save(path),
    "big-endian.tif": lambda path: Image.fromarray((RAMP.astype(np.uint16) * 257).astype(">u2")).save(path),
    "float.tiff": lambda path: Image.fromarray(RAMP.astype(np.float32) / 255).save(path),
    "misnamed.jpg": lambda path: Image.fromarray(RAMP).save(path, "bmp"),
    **dict.fromkeys(["turned.jpeg", "turned.png", "turned.tif", "turned.webp"], turned),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_reads_the_same_however_it_was_saved(name, channels):
    WRITERS[name](name)
    assert read_header(Path(name))[:2] == RAMP.shape
    pixels = read_image(Path(name), {**SPEC, "channels": channels})
    assert pixels.shape == (16, 24, channels)
    assert np.abs(pixels.astype(int) - RAMP[..., None]).max() <= (
        8 if name.lower().endswith(("jpg", "jpeg", "webp")) else 0
    )


def test_what_is_transparent_reads_as_white():
    Image.new("RGBA", (24, 16), (9, 99, 9, 0)).save("clear.png")
    assert (read_image(Path("clear.png"), SPEC) == 255).all()


def test_keeping_the_scale_crops_and_mirrors():
    Image.fromarray(RAMP).save("ramp.png")
    pixels = read_image(Path("ramp.png"), {**SPEC, "channels": 1, "height": 20, "width": 20, "scale": 1.0})
    assert (pixels[..., 0] == np.pad(RAMP[:, 2:22], [(2, 2), (0, 0)], "reflect")).all()


def test_an_image_past_the_pixel_limit_is_refused_from_its_header():
    Image.new("1", (9000, 8000)).save("huge.png")
    Path("huge.png").write_bytes(Path("huge.png").read_bytes()[:200])  # so that decoding it would fail differently
    with pytest.raises(UserError, match=f"huge.png.*{images.MAX_PIXELS:,} pixels"):
        read_image(Path("huge.png"), SPEC)


def sizes(data):
    return [len(data.split(split)) for split in ("train", "val", "test")]


def test_clutter_is_ignored_and_subfolders_are_searched(tmp_path):
    root = write_textures(tmp_path / "my data", names=("a", "b c"))
    clean = ImageFolder(root=str(root)).fingerprint()
    for name in [
        ".DS_Store",
        "a/Thumbs.db",
        "a/._0.png",
        "__MACOSX/a/0.png",
        ".ipynb_checkpoints/0.png",
        "a/notes.txt",
    ]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("not an image")
    (root / "a" / "loop").symlink_to(root / "a")
    assert ImageFolder(root=str(root)).fingerprint() == clean
    write_textures(root / "a", names=("deeper/still",), side=50, count=5, mode="RGB")
    data = ImageFolder(root=str(root))
    assert data.spec == {"classes": ["a", "b c"], "channels": 3, "height": 32, "width": 32, "scale": None}
    assert sizes(data) == [18, 2, 5]
    assert len({path for paths, _ in data.assignment.values() for path in paths}) == 25


def test_images_not_drawn_are_the_test_set(tmp_path):
    assert sizes(ImageFolder(root=str(write_textures(tmp_path)), per_class=4)) == [12, 0, 18]


def test_given_splits_keep_their_labels_when_one_lacks_a_class(tmp_path):
    write_textures(tmp_path / "train", names=("a", "b", "é"))
    write_textures(tmp_path / "Test", names=("b", unicodedata.normalize("NFD", "é")), count=2)
    data = ImageFolder(root=str(tmp_path))
    assert sizes(data) == [27, 3, 4]
    assert data.split("test").labels.tolist() == [1, 1, 2, 2]


def test_a_class_may_be_called_train(tmp_path):
    assert ImageFolder(root=str(write_textures(tmp_path, names=("bus", "train")))).classes == ["bus", "train"]


@pytest.mark.parametrize("memory_mb", [0, 100])
def test_corrupt_images_are_all_named_before_training(tmp_path, memory_mb):
    write_textures(tmp_path)
    for name in ("bands/3.png", "grain/4.png"):
        Path(name).write_bytes(Path(name).read_bytes()[:300])
    with pytest.raises(UserError, match=r"(?s)bands/3.png.*grain/4.png"):
        ImageFolder(root=".", memory_mb=memory_mb, val_fraction=0, test_fraction=0).split("train")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: Path("train/hollow").mkdir(), "no images: hollow"),
        (lambda: write_textures(Path("test"), names=("stranger",), count=1), "not in training: stranger"),
        (lambda: shutil.rmtree("train/b"), "only the class 'a'"),
        (lambda: write_textures(Path("extra"), count=1), "extra holds images but is not a split"),
    ],
)
def test_a_folder_that_cannot_be_right_is_explained(change, message):
    write_textures(Path("train"), names=("a", "b"), count=2)
    change()
    with pytest.raises(UserError, match=message):
        ImageFolder(root=".").fingerprint()


def test_streaming_gives_the_same_batches_as_memory(tmp_path):
    write_textures(tmp_path)
    held, streamed = (ImageFolder(root=".", memory_mb=limit, batch_size=4) for limit in (100, 0))
    assert isinstance(held.split("train").images, torch.Tensor)
    assert not isinstance(streamed.split("train").images, torch.Tensor)
    torch.testing.assert_close(list(streamed.train_dataloader()), list(held.train_dataloader()), rtol=0, atol=0)
