"""What only a real GPU can show."""

import csv
import warnings

import pytest
import torch
from pytorch_lightning import Callback, Trainer

from fracsrf_pl.datamodules import Sinusoids
from fracsrf_pl.models import ImageClassifier
from tests.running import TINY, assert_same_weights, cli, into, last, results

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
FINE = [*TINY, "--model.stride=1"]  # so that the pools have more than a pixel to give
ON_GPU = [*FINE, "--trainer.accelerator=gpu"]


def probabilities(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return torch.tensor(
            [[float(x) for k, x in row.items() if k.startswith("p_")] for row in csv.DictReader(stream)]
        )


@pytest.mark.parametrize("config", ["folder", "textures"])
def test_a_model_learns_on_a_gpu_and_scores_the_same_without_one(config, textures):
    cli("fit", "--config", config, "--data.root", textures, "--trainer.max_epochs=10", into("run")).ok()
    assert results("run")["hardware"] == torch.cuda.get_device_name()
    assert results("run")["test_accuracy"] > 0.8
    predict = "predict", "--ckpt_path", last("run"), "--input", textures, "--probabilities"
    cli(*predict, "--output=gpu.csv", "--device=cuda").ok()
    cli(*predict, "--output=cpu.csv", CUDA_VISIBLE_DEVICES="").ok()
    torch.testing.assert_close(probabilities("gpu.csv"), probabilities("cpu.csv"), rtol=0, atol=1e-4)


def test_a_gpu_learns_what_the_cpu_does():
    plain = "--model.dropout=0", "--model.optimizer=sgd", "--trainer.max_steps=3"
    cli("fit", *FINE, *plain, into("cpu")).ok()
    cli("fit", *ON_GPU, *plain, into("gpu"), NVIDIA_TF32_OVERRIDE=0).ok()
    assert results("gpu")["test_loss"] == pytest.approx(results("cpu")["test_loss"], abs=1e-3)
    assert_same_weights("cpu", "gpu", tolerance=1e-3)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_a_deterministic_run_repeats_itself(precision):
    flags = *ON_GPU, f"--trainer.precision={precision}", "--trainer.deterministic=true", "--model.optimizer=muon"
    cli("fit", *flags, into("first")).ok()
    cli("fit", *flags, into("second"), "--trainer.strategy=ddp").ok()
    assert_same_weights("first", "second")


class CountWaits(Callback):
    def on_train_batch_end(self, trainer, *_):
        torch.cuda.set_sync_debug_mode("warn" if 4 <= trainer.global_step < 14 else "default")


def test_a_step_waits_for_the_gpu_once():
    data = Sinusoids(size=8, train_per_class=40, batch_size=10, val_fraction=0, views=2)
    model = ImageClassifier(data.spec, backbone="mixer", optimizer="muon")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="gpu", devices=1, max_steps=15, callbacks=[CountWaits()], **quiet)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.fit(model, data)
    waits = [f"{each.filename}:{each.lineno}" for each in caught if "synchronizing CUDA" in str(each.message)]
    assert len(waits) == 10, waits
