"""`prepare`: fetch and check what a run needs, for nodes that have no network."""

from fracsrf_pl.commands.settings import read_request, show_help_if_asked


def prepare(arguments: list[str]) -> None:
    show_help_if_asked("prepare", arguments)
    request = read_request("prepare", arguments)
    from fracsrf_pl.commands.application import Application

    app = Application(request)
    data = app.datamodule
    counts = f"{len(data.split('train')):,} training, {len(data.split('val')):,} validation"
    if app.config.test:
        counts += f", {len(data.split('test')):,} test"
    app.build_model(data.spec).initialize(data.split("train"))  # leaves any pretrained weights in timm's cache
    print(f"Ready: {counts} images in {len(data.classes)} classes.")
