import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.running import ROOT, results


def test_the_wheel_installs_one_name_and_trains_from_an_empty_folder():
    left_out = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "data", "runs")
    shutil.copytree(ROOT, "source", symlinks=True, ignore=left_out)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target=site", "./source"]
    subprocess.run(install, check=True, capture_output=True)
    shutil.rmtree("source")
    assert {path.name for path in Path("site").iterdir() if path.suffix != ".dist-info"} == {"bin", "fracsrf_pl"}
    assert Path("site/fracsrf_pl/configs/slurm/fit.sbatch").exists()
    Path("empty").mkdir()
    command = [Path("site/bin/fracsrf").absolute(), "fit", "--trainer.max_steps=3", "--trainer.default_root_dir=run"]
    subprocess.run(command, cwd="empty", env={**os.environ, "PYTHONPATH": str(Path("site").absolute())}, check=True)
    assert results("empty/run")["steps"] == 3
