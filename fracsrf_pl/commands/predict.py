"""Label an image, or every image in and below a folder. The CSV has the columns path, label and probability."""

import csv
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from fracsrf_pl.commands.arguments import Parser, check_output, user_path
from fracsrf_pl.errors import RunError, UserError
from fracsrf_pl.files import as_cell, replacing

_READ_AT_ONCE = 128


def _label(checkpoint: Path, source: Path, output: Path, device_name: str | None) -> tuple[int, int]:
    """Write the CSV, and count the images that were and were not labelled."""
    import numpy as np
    import torch
    from tqdm import tqdm

    from fracsrf_pl.datamodules.images import evaluation_batch, image_files, read_each, read_image, to_floats
    from fracsrf_pl.hardware import chosen_device
    from fracsrf_pl.models.checkpoints import load_network

    def paths() -> Iterator[Path]:
        return image_files(source) if source.is_dir() else iter([source])

    total = sum(1 for _ in paths())
    if not total:
        raise UserError(f"There are no images in {source}.")
    device = chosen_device(device_name)
    network = load_network(checkpoint).to(device)
    spec, remaining, failed = network.spec, paths(), 0
    with (
        replacing(output) as unfinished,
        unfinished.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream,
        tqdm(total=total, unit="image", delay=1, mininterval=0.2 if sys.stderr.isatty() else 10) as progress,
        torch.inference_mode(),
    ):
        writer = csv.writer(stream)
        writer.writerow(["path", "label", "probability"])
        while chunk := list(islice(remaining, _READ_AT_ONCE)):
            images = {}
            for path, result in zip(chunk, read_each(partial(read_image, spec=spec), chunk), strict=True):
                if isinstance(result, np.ndarray):
                    images[path] = result
                else:
                    progress.write(f"Not labelled: {result}", sys.stderr)
                    failed += 1
            if images:
                pixels = torch.from_numpy(np.stack(list(images.values()))).to(device)
                batches = pixels.split(evaluation_batch(spec["height"], spec["width"]))
                chances, labels = torch.cat([network(to_floats(batch)) for batch in batches]).softmax(1).max(1)
                for path, label, chance in zip(images, labels.tolist(), chances.tolist(), strict=True):
                    writer.writerow([as_cell(str(path)), as_cell(spec["classes"][label]), f"{chance:.6f}"])
            progress.update(len(chunk))
        if failed == total:
            raise UserError(f"No image in {source} could be read, so {output} was not written.")
    return total - failed, failed


def predict(arguments: list[str]) -> None:
    parser = Parser("predict", __doc__)
    parser.add_argument("--ckpt_path", type=user_path, required=True, metavar="FILE")
    parser.add_argument("--input", type=user_path, required=True, metavar="PATH", help="an image or a folder")
    parser.add_argument("--output", type=user_path, required=True, metavar="FILE.csv")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    args = parser.parse_args(arguments)
    check_output(args.output, ".csv")
    if not args.input.exists():
        raise UserError(f"There is no file or folder {args.input}.")
    labelled, failed = _label(args.ckpt_path, args.input, args.output, args.device)
    print(f"Labelled {labelled:,} images in {args.output}")
    if failed:
        raise RunError(f"{failed:,} images could not be read, and have no row; they are named above.")
