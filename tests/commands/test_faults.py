import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fracsrf_pl.errors import UserError
from fracsrf_pl.models import ImageClassifier
from fracsrf_pl.models.checkpoints import FORMAT, load_network
from tests.running import TINY, Started, assert_same_weights, cli, into, last, results, saved, wait_for

FIT = "fit", *TINY, "--trainer.callbacks=tests.faults.Fault", "--trainer.log_every_n_steps=1"  # 2 epochs of 9 steps
TWO = "--trainer.devices=2", "--data.batch_size=5"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_saves_and_the_same_command_ends_as_an_unbroken_run_would(tiny_run, name):
    for step in (3, 7, 8, 9, 17):  # around the ends of both epochs
        stopped = cli(*FIT, into("run"), FAULT=name, STEP=step)
        stopped.failed(name, f"Step {step + 1} is saved", status=128 + signal.Signals[name])
        assert saved("run")["global_step"] == step + 1
    cli(*FIT, into("run")).ok()
    assert_same_weights(tiny_run, "run")
    assert results("run") | {"seconds": 0} == results(tiny_run) | {"seconds": 0}


@pytest.mark.parametrize(
    "flags",
    [
        ["--trainer.accumulate_grad_batches=2"],
        ["--trainer.max_steps=7", "--model.optimizer=sgd"],
        ["--model.optimizer=muon", "--data.mixup=0.4", "--data.cutmix=0.4", "--data.effects=0.5", "--data.taper=1"],
        ["--trainer.callbacks+=EMAWeightAveraging", "--trainer.callbacks.decay=0.8"],
    ],
)
def test_resuming_is_exact_with_other_loops(flags):
    cli(*FIT, *flags, into("whole")).ok()
    for step in (1, 4, 6):
        cli(*FIT, *flags, into("run"), FAULT="SIGTERM", STEP=step).failed(status=143)
    cli(*FIT, *flags, into("run")).ok()
    assert_same_weights("whole", "run")


def test_sigkill_at_twenty_random_moments():
    command, moments = (*FIT, "--trainer.max_epochs=14", "--save_seconds=0"), random.Random(0)
    cli(*command, "--save_seconds=300", into("whole")).ok()
    for _ in range(20):
        before = last("run").exists() and last("run").stat().st_mtime_ns
        job = Started(*command, into("run"), PAUSE=0.02)
        wait_for(lambda before=before: last("run").exists() and last("run").stat().st_mtime_ns != before)
        time.sleep(moments.uniform(0, 0.1))
        job.process.kill()
        assert job.wait().status == -signal.SIGKILL
        load_network(last("run"))
    cli(*command, "--save_seconds=300", into("run")).ok()
    assert_same_weights("whole", "run")


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("killed while saving", -signal.SIGKILL, []),
        ("full disk", 1, ["last.ckpt", "No space left on device"]),
        ("nan", 1, ["NaN", "step 13"]),
    ],
)
def test_a_fault_leaves_the_last_good_checkpoint(tiny_run, fault, status, words):
    cli(*FIT, "--save_seconds=0", into("run"), FAULT=fault, STEP=12).failed(*words, status=status)
    assert saved("run")["global_step"] == 12
    assert not Path("run/results.json").exists()
    cli(*FIT, into("run")).ok()
    assert_same_weights(tiny_run, "run")


def test_tensorboard_shows_each_step_once_after_a_crash():
    cli(*FIT, into("run"), FAULT="nan", STEP=14).failed(status=1)
    time.sleep(1)  # event files are ordered by the second in their names
    cli(*FIT, into("run")).ok()
    assert [event.step for event in EventAccumulator("run").Reload().Scalars("train_loss")] == list(range(18))


def test_two_processes_resume_exactly_and_end_with_the_same_weights():
    cli(*FIT, *TWO, into("whole"), DUMP="rank").ok()
    torch.testing.assert_close(torch.load("rank0.pt"), torch.load("rank1.pt"), rtol=0, atol=0)
    stopped = cli(*FIT, *TWO, into("run"), FAULT="SIGTERM", STEP=4, VICTIM=1)
    assert stopped.status != 0
    assert saved("run")["global_step"] == 5
    shutil.copytree("run", "moved")
    for step, victim in ((11, 1), (14, 0)):
        job = Started(*FIT, *TWO, into("run"), "--save_seconds=0", FAULT="SIGKILL", STEP=step, VICTIM=victim)
        wait_for(lambda job=job: not job.process.is_alive())
        wait_for(lambda job=job: not living(job.process.pid), 30)
        assert job.wait().status != 0
    cli(*FIT, *TWO, into("run")).ok()
    assert_same_weights("whole", "run")
    # The same global batch on one process, at another precision, is the same run.
    assert "Resuming at step 5" in cli(*FIT, into("moved"), "--trainer.precision=bf16-mixed").ok().out
    assert results("moved")["steps"] == 18


def living(group):
    """Whether any process of a group is still running."""
    listing = os.popen("ps -A -o pgid= -o stat=").read().splitlines()
    return any(line.split()[0] == str(group) and not line.split()[1].startswith("Z") for line in listing)


def test_two_live_jobs_cannot_share_a_folder():
    first = Started(*FIT, into("run"), PAUSE=100)
    wait_for(Path("run/config.yaml").exists)
    cli(*FIT, into("run")).failed("Another live job")
    first.process.kill()
    first.wait()
    cli(*FIT, into("run")).ok()


class Planted:
    def __reduce__(self):
        return os.mkdir, ("planted",)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def edit(change):
    def apply(path):
        checkpoint = torch.load(path)
        change(checkpoint)
        torch.save(checkpoint, path)

    return apply


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: os.truncate(path, 5000), "truncated"),
        (flip_a_bit, "damaged"),
        (lambda path: torch.save({"state_dict": {}}, path), "not a fracsrf_pl checkpoint"),
        (edit(lambda checkpoint: checkpoint.update(extra=Planted())), "names code to run"),
        (edit(lambda checkpoint: checkpoint["fracsrf_pl"].update(format=FORMAT + 1)), "Upgrade"),
    ],
)
def test_a_bad_checkpoint_is_named_and_left_as_it_is(tiny_run, damage, message):
    shutil.copytree(tiny_run, "run")
    Path("run/results.json").unlink()
    damage(last("run"))
    content = last("run").read_bytes()
    cli("fit", *TINY, into("run")).failed("last.ckpt", message)
    cli("test", "--ckpt_path", last("run")).failed("last.ckpt", message)
    for load in (load_network, ImageClassifier.load_from_checkpoint):
        with pytest.raises(UserError, match=f"last.ckpt.*{message}"):
            load(last("run"))
    assert last("run").read_bytes() == content
    assert not Path("planted").exists()


def test_another_runs_checkpoint_is_not_resumed(tiny_run):
    cli(*FIT, into("run"), FAULT="SIGTERM", STEP=1).failed(status=143)
    shutil.copyfile(last(tiny_run), last("run"))
    cli(*FIT, into("run")).failed("belongs to a different run")


def test_a_class_that_a_checkpoint_names_is_not_imported(tiny_run):
    Path("planted.py").write_text("open('imported', 'w')")
    checkpoint, named = saved(tiny_run), {"class_path": "planted.Thing"}
    checkpoint["fracsrf_pl"]["settings"] |= {"trainer.callbacks": [named], "trainer.logger": named}
    checkpoint["hyper_parameters"] |= {"_class_path": "planted.Thing", "_instantiator": "planted.make"}
    torch.save(checkpoint, "named.ckpt")
    for command in ("test", "fit"):
        assert "Traceback" not in cli(command, "--ckpt_path=named.ckpt", PYTHONPATH=Path.cwd()).err
    assert not Path("imported").exists()
