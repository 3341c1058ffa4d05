"""The texture model beside its ablations and its peers, on seeded splits of a folder.

    python benchmarks/textures.py data/KTH_TIPS [--splits 10] [--per_class 40 5] [--methods learned scattering]

`--per_class 0` holds out a share of each class instead. Accuracy is balanced. Seconds are the processor's, for one
split: fitting, then scoring its test images. The peers get the views and the classifier of the `stacks` design. Each
runs once over all images, and a split is charged for the ones that it uses.
"""

import argparse
import logging
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from torch import Tensor

from fracsrf_pl.allocator import keep_freed_memory
from fracsrf_pl.datamodules import ImageFolder
from fracsrf_pl.datamodules.resizing import to_floats
from fracsrf_pl.models.textures.classifier import TextureClassifier
from fracsrf_pl.models.textures.kernel_ridge import KernelRidge
from fracsrf_pl.models.textures.network import zoomed
from fracsrf_pl.models.textures.settings import TextureSettings
from fracsrf_pl.models.textures.stacks import StackNetwork
from fracsrf_pl.scores import class_rates, macro_averages

OURS: dict[str, dict[str, Any]] = {
    "learned": {},
    "unlearned": {"learn": False},
    "depth-1": {"max_depth": 1},
    "depth-2": {"max_depth": 2},
    "stacks": {"design": "stacks"},
    "stacks-unlearned": {"design": "stacks", "learn": False},
}
Extractor = Callable[[Tensor], Tensor]
Outcome = tuple[Tensor, float]  # test scores and seconds


def lbp() -> Extractor:
    from skimage.feature import local_binary_pattern

    def histogram(image: np.ndarray, radius: int) -> np.ndarray:
        codes = local_binary_pattern(image, 8 * radius, radius, "uniform").astype(int)
        return np.sqrt(np.bincount(codes.ravel(), minlength=8 * radius + 2) / codes.size)

    def extract(images: Tensor) -> Tensor:
        grey = (255 * images.mean(1)).clamp(0, 255).byte().numpy()
        return torch.from_numpy(np.stack([np.concatenate([histogram(x, r) for r in (1, 2, 3)]) for x in grey]))

    return extract


def scattering() -> Extractor:
    """Second order, four scales and eight angles; the logarithm of each path's mean."""
    import scipy.special

    scipy.special.sph_harm = getattr(scipy.special, "sph_harm", None)  # kymatio imports it, for 3-D only
    from kymatio.torch import Scattering2D

    transforms: dict[tuple[int, ...], Any] = {}

    def extract(images: Tensor) -> Tensor:
        shape, grey = tuple(images.shape[2:]), images.mean(1)
        if shape not in transforms:
            transforms[shape] = Scattering2D(4, shape)
        spread, mean = torch.std_mean(grey, (1, 2), keepdim=True)
        return (transforms[shape]((grey - mean) / (spread + 1e-3))[:, 1:].mean((2, 3)) + 1e-6).log()

    return extract


def resnet18() -> Extractor:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    model = model.to(memory_format=torch.channels_last)
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    return lambda images: model((images - mean) / std).sqrt()


PEERS = {build.__name__: build for build in (lbp, scattering, resnet18)}


def split_of(root: str, per_class: int, seed: int) -> ImageFolder:
    return ImageFolder(root=root, per_class=per_class or None, seed=seed, keep_scale=True, max_side=256, val_fraction=0)


def ours(settings: dict[str, Any]) -> Callable[[ImageFolder], Outcome]:
    def run(data: ImageFolder) -> Outcome:
        data.split("train")
        images, _ = data.split("test").batch(torch.arange(len(data.split("test"))))
        start, model = time.process_time(), TextureClassifier(data.spec, **settings)
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        Trainer("cpu", **quiet, **model.trainer_options(None, -1)).fit(model, datamodule=data)
        with torch.no_grad():
            scores = model.network.classifier.regress(model.network.features(images))
        return scores, time.process_time() - start

    return run


@torch.no_grad()
def peer(extract: Extractor, first: ImageFolder) -> Callable[[ImageFolder], Outcome]:
    rows = torch.arange(len(first.samples))
    images = first.images_of(rows).images[rows]
    views, seconds = [], []
    for zoom in StackNetwork(first.spec, TextureSettings()).zooms:
        start = time.process_time()
        views.append(torch.cat([extract(zoomed(to_floats(chunk), zoom)) for chunk in images.split(8)]))
        seconds.append((time.process_time() - start) / len(rows))
    features = torch.stack(views, 1)

    def run(data: ImageFolder) -> Outcome:
        train, test = data.splits.train, data.splits.test
        start, classifier = time.process_time(), KernelRidge()
        classifier.fit(features[train], data.samples.labels[train], len(data.classes))
        scores = classifier.regress(features[test, 0])
        return scores, time.process_time() - start + len(train) * sum(seconds) + len(test) * seconds[0]

    return run


def spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}" if len(values) > 1 else f"{values[0]:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--per_class", type=int, nargs="+", default=[40, 5])
    parser.add_argument("--methods", nargs="+", default=[*OURS, *PEERS], choices=[*OURS, *PEERS])
    args = parser.parse_args()
    keep_freed_memory()
    warnings.filterwarnings("ignore")
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    print("| Features | A class | Accuracy, % | Squared error × 100 | Seconds | Each split |")
    for method in args.methods:
        run = ours(OURS[method]) if method in OURS else peer(PEERS[method](), split_of(args.root, args.per_class[0], 0))
        for per_class in args.per_class:
            rows = []
            for seed in range(args.splits):
                data = split_of(args.root, per_class, seed)
                (scores, seconds), labels = run(data), data.samples.labels[data.splits.test]
                error = (scores - torch.eye(len(data.classes))[labels] + 1 / len(data.classes)).square().sum(1).mean()
                rates = class_rates(labels.numpy(), scores.argmax(1).numpy(), len(data.classes))
                rows.append([100 * macro_averages(rates)["balanced_accuracy"], 100 * error, seconds])
            accuracy, errors, seconds = torch.tensor(rows).T.tolist()
            cells = spread(accuracy), spread(errors), f"{statistics.mean(seconds):.1f}"
            print(
                "", method, per_class, *cells, " ".join(f"{each:.1f}" for each in accuracy), "", sep=" | ", flush=True
            )


if __name__ == "__main__":
    main()
