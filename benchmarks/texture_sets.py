"""Write the sets that the texture model is developed on, as folders of images. No publisher's test image is in them.

python benchmarks/texture_sets.py DIR [--stl10 DATA_ROOT] [--eurosat FOLDER] [--breastmnist FILE]
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from fracsrf_pl.datamodules import STL10, ImageData, ImageFolder
from fracsrf_pl.datamodules.samples import Stage

SIDE, PER_CLASS = 80, 100
Labelled = Iterable[tuple[np.ndarray, str]]


def noise(sigma: float, random: np.random.Generator) -> np.ndarray:
    field = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), sigma, mode="wrap")
    return field / field.std()


def motifs(random: np.random.Generator) -> dict[str, np.ndarray]:
    """Ten kinds of pattern, positive where there is ink, at a random period, turn and warp."""
    y, x = np.mgrid[:SIDE, :SIDE] + random.uniform(0, 2.5) * np.stack([noise(12, random), noise(12, random)])
    turn = random.uniform(0, np.pi) if random.random() < 0.6 else random.integers(2) * np.pi / 2
    period = 2 ** random.uniform(2.5, 4.7)
    u = (x * np.cos(turn) + y * np.sin(turn)) / period + random.random()
    v = (y * np.cos(turn) - x * np.sin(turn)) / period * random.uniform(0.7, 1.3) + random.random()
    across, down = np.sin(2 * np.pi * u), np.sin(2 * np.pi * v)
    points = random.uniform(-20, SIDE + 20, (int(((SIDE + 40) / period) ** 2) + 3, 2))
    nearest, second = KDTree(points).query(np.stack([y, x], 2), 2)[0].transpose(2, 0, 1) / period
    return {
        "banded": across + random.uniform(-0.5, 0.5),
        "blotchy": noise(period / 5, random),
        "chequered": across * down,
        "cracked": 0.08 - second + nearest,
        "dotted": across + down - 0.9,
        "grid": np.maximum(across, down) - 0.8,
        "ringed": 0.07 - abs(nearest - 0.4),
        "spotted": 0.3 - nearest,
        "veined": 0.25 - abs(noise(period / 4, random)),
        "zigzag": np.sin(2 * np.pi * (u + 1.5 * abs(v % 1 - 0.5))),
    }


def patterns(photographs: np.ndarray, random: np.random.Generator) -> Labelled:
    """Each in two random colours, blended with a photograph and with noise."""
    for name in list(motifs(random)) * PER_CLASS:
        field = motifs(random)[name]
        ink = 1 / (1 + np.exp(-random.uniform(2, 8) * field / field.std()))[..., None]
        front, back = random.uniform(0, 255, (2, 1)) + random.normal(0, 35, (2, 3))
        share, photograph = random.uniform(0.1, 0.6), random.choice(photographs)[:SIDE, :SIDE]
        pixels = (1 - share) * (ink * front + (1 - ink) * back) + share * photograph
        pixels += random.uniform(0, 10) * noise(random.uniform(0.4, 1.5), random)[..., None]
        yield pixels.clip(0, 255).astype(np.uint8), name


def images_of(data: ImageData, *stages: Stage) -> Labelled:
    for split in map(data.split, stages):
        for pixels, label in zip(split.images, split.labels, strict=True):
            yield pixels.numpy().squeeze(), data.classes[label]


def save(images: Labelled, folder: Path) -> None:
    for number, (pixels, name) in enumerate(images):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name / f"{number}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--stl10", help="gives photographs from its training split, and patterns drawn over them")
    parser.add_argument("--eurosat", help="a folder whose train and val splits are pooled")
    parser.add_argument("--breastmnist", help="MedMNIST's file, whose train and val splits are pooled")
    args = parser.parse_args()
    if args.stl10:
        photographs = list(images_of(STL10(root=args.stl10, per_class=140, seed=0), "train"))
        save(photographs, args.output / "photographs")
        grounds = np.stack([pixels for pixels, _ in photographs])
        save(patterns(grounds, np.random.default_rng(1)), args.output / "patterns")
    for name in ("eurosat", "breastmnist"):
        if root := getattr(args, name):
            save(images_of(ImageFolder(root=root), "train", "val"), args.output / name)


if __name__ == "__main__":
    main()
