"""Write api.md and settings.md from the docstrings: python docs/reference.py"""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

from fracsrf_pl.datamodules import ImageData, ImageFolder, Sinusoids
from fracsrf_pl.models.cnn_settings import CNNSettings
from fracsrf_pl.models.textures.settings import TextureSettings

PACKAGES = ("fracsrf_pl.layers", "fracsrf_pl.models", "fracsrf_pl.datamodules", "fracsrf_pl.callbacks")
SECTIONS = {
    "A convolutional network": ("model", CNNSettings, None),
    "The texture model": ("model", TextureSettings, None),
    "Any data": ("data", ImageData, None),
    "Your own images": ("data", ImageFolder, ImageData),
    "Sinusoids": ("data", Sinusoids, ImageData),
}


def signature(thing: Any) -> str:
    if is_dataclass(thing):
        return "(**settings)"
    whole = inspect.signature(thing)
    bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    return str(whole.replace(parameters=bare, return_annotation=whole.empty))


def api() -> Iterator[str]:
    yield "# Python reference\n"
    yield "`python docs/reference.py` writes this page from the docstrings. Keywords that are called settings are"
    yield "[listed on their own page](settings.md). The layers and their main tools are also in `fracsrf_pl` itself.\n"
    for package in map(import_module, PACKAGES):
        yield f"## {package.__name__}\n\n{package.__doc__}\n"
        for name in package.__all__:
            thing = getattr(package, name)
            assert thing.__doc__, f"{name} has no docstring"
            call = textwrap.fill(name + signature(thing), 116, subsequent_indent="    ")
            yield f"### {name}\n\n```text\n{call}\n```\n\n{inspect.cleandoc(thing.__doc__)}\n"


def helps(settings: type) -> dict[str, str]:
    """The text that follows each field."""
    found = {}
    for owner in (each for each in reversed(settings.__mro__) if is_dataclass(each)):
        for field, after in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = after.value.value
    return found


def settings_page() -> Iterator[str]:
    yield "# Settings\n"
    yield "`python docs/reference.py` writes this page from the settings' declarations. Each is a flag, a key in a"
    yield "[config](commands.md#settings) and a keyword in Python. These defaults apply where a config gives no value."
    for title, (section, settings, without) in SECTIONS.items():
        yield f"\n## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|"
        texts, inherited = helps(settings), helps(without) if without else {}
        for field in (each for each in fields(settings) if each.name not in inherited):
            default = json.dumps(field.default_factory() if field.default is MISSING else field.default).strip('"')
            yield f"| `{section}.{field.name}` | `{default}` | {re.sub(r'[|]', 'or', texts[field.name])} |"


def pages() -> dict[str, str]:
    return {"api.md": "\n".join(api()), "settings.md": "\n".join(settings_page()) + "\n"}


if __name__ == "__main__":
    for page, text in pages().items():
        Path(__file__).with_name(page).write_text(text, encoding="utf-8")
