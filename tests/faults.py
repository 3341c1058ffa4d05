"""A callback that breaks a run as the environment says, so that the command itself can stay the same."""

import os
import signal
import time
from pathlib import Path

import torch
from pytorch_lightning import Callback


class Fault(Callback):
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        time.sleep(float(os.environ.get("PAUSE", 0)))
        fault = os.environ.get("FAULT")
        if not fault or trainer.global_step != int(os.environ["STEP"]):
            return
        if trainer.global_rank != int(os.environ.get("VICTIM", 0)):
            return
        if fault == "nan":
            batch[0].fill_(torch.nan)
        elif fault == "full disk":
            Path(trainer.default_root_dir, ".partial-last.ckpt").symlink_to("/dev/full")
        elif fault == "killed while saving":
            os.fsync = lambda descriptor: (os.ftruncate(descriptor, 1000), os.kill(os.getpid(), signal.SIGKILL))
        else:
            os.kill(os.getpid(), signal.Signals[fault])

    def on_test_start(self, trainer, module):
        if prefix := os.environ.get("DUMP"):
            torch.save(module.state_dict(), f"{prefix}{trainer.global_rank}.pt")
