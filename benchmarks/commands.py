"""Time each command on a generated folder of JPEG images, start-up included.

python benchmarks/commands.py --images 10 10000 [--side 96] [--configs folder textures]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image


def write_images(root: Path, count: int, side: int) -> None:
    """Two classes of noise, one smoother than the other."""
    random = np.random.default_rng(0)
    for number in range(count):
        folder, cells = root / f"class{number % 2}", side // (3 + number % 2)
        folder.mkdir(parents=True, exist_ok=True)
        noise = Image.fromarray(random.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
        noise.resize((side, side)).save(folder / f"{number}.jpg")


def timed(arguments: list[str], folder: str) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "fracsrf_pl", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 2**20:.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, nargs="+", default=[10, 10_000])
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--configs", nargs="+", default=["folder"])
    parser.add_argument("--commands", nargs="+", default=["fit", "test", "predict", "export", "inspect"])
    args, fit_flags = parser.parse_known_args()
    checkpoint = "--ckpt_path=run/checkpoints/last.ckpt"
    for count in args.images:
        with tempfile.TemporaryDirectory() as images:
            write_images(Path(images), count, args.side)
            for config in args.configs:
                fit = [f"--config={config}", f"--data.root={images}", "--trainer.default_root_dir=run"]
                commands = {
                    "fit": [*fit, *["--trainer.max_epochs=1"] * (config == "folder"), *fit_flags],
                    "test": [checkpoint],
                    "predict": [checkpoint, f"--input={images}", "--output=labels.csv"],
                    "export": [checkpoint, "--output=model.onnx"],
                    "inspect": [checkpoint, "--output=page.html"],
                }
                with tempfile.TemporaryDirectory() as folder:
                    for name in args.commands:
                        print(
                            f"{config:9}{count:8,} images  {name:8}{timed([name, *commands[name]], folder)}", flush=True
                        )


if __name__ == "__main__":
    main()
