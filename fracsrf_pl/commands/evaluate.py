"""`validate` and `test`: score a checkpoint on the data that it was trained for."""

import time
from typing import Literal

from fracsrf_pl.commands.arguments import check_output, user_path
from fracsrf_pl.commands.settings import read_request, show_help_if_asked
from fracsrf_pl.errors import UserError
from fracsrf_pl.files import write_json

_SPLIT_SETTINGS = ("dataset", "data.seed", "data.fraction", "data.per_class", "data.val_fraction", "data.test_fraction")


def _evaluate(command: str, split: Literal["val", "test"], arguments: list[str]) -> None:
    show_help_if_asked(command, arguments)
    request, started = read_request(command, arguments), time.monotonic()
    from fracsrf_pl.commands.application import Application
    from fracsrf_pl.commands.results import UNSCORED, circumstances, print_scores, score
    from fracsrf_pl.commands.run_folder import RunFolder, differences
    from fracsrf_pl.models.checkpoints import KEY, network_from

    app, checkpoint = Application(request), request.checkpoint
    assert checkpoint is not None
    data, stored, spec = app.datamodule, checkpoint[KEY], network_from(checkpoint).spec
    if data.classes != spec["classes"]:
        raise UserError(f"The checkpoint's classes are {spec['classes']}, but this data's are {data.classes}.")
    if data.is_drawn(split):
        now = {key: app.settings.get(key) for key in _SPLIT_SETTINGS} | {"data fingerprint": data.fingerprint()}
        if changed := differences(stored["identity"], now, now):
            raise UserError(f"A {split} split drawn from other data could hold images that were trained on:{changed}")
    data.spec = spec
    if not len(data.split(split)):
        raise UserError(f"This run has no {split} images: it kept none back.")
    given = app.config.trainer.default_root_dir
    folder = RunFolder(user_path(str(given))) if given and split == "test" else None
    if folder:
        check_output(folder.path)

    model, trainer = app.build_model(spec), app.build_trainer([], logger=False, enable_checkpointing=False)
    scores = score(trainer, model, data, split, str(user_path(app.config.ckpt_path)))
    if not trainer.is_global_zero:
        return
    print_scores(scores)
    if folder and (folder.results.exists() or folder.record.exists()):
        print(f"{folder.path} belongs to a run, or has results already, so nothing was written there.")
    elif folder:
        known = {"train_samples": stored["train_samples"], "epochs": checkpoint["epoch"], **model.summary()}
        now = {"seconds": round(time.monotonic() - started, 1), "seed": app.config.seed_everything}
        write_json(folder.results, UNSCORED | known | stored.get("results", {}) | scores | now | circumstances(trainer))
        print(f"Wrote {folder.results}")


def validate(arguments: list[str]) -> None:
    _evaluate("validate", "val", arguments)


def test(arguments: list[str]) -> None:
    _evaluate("test", "test", arguments)
