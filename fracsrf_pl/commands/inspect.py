"""With --ckpt_path: write one self-contained HTML page on what the network learned.

With --config and any of fit's flags instead: print the network and what was swapped, reading no data.
"""

from fracsrf_pl.commands.arguments import Parser, check_output, user_path
from fracsrf_pl.commands.settings import read_request
from fracsrf_pl.files import write_text
from fracsrf_pl.spec import DataSpec

_STAND_IN = DataSpec(classes=list("0123456789"), channels=3, height=96, width=96, scale=None)


def _print_network(arguments: list[str]) -> None:
    request = read_request("inspect", arguments)
    from fracsrf_pl.commands.application import Application
    from fracsrf_pl.layers import structured_layers, unswapped

    app = Application(request)
    if app.dataset == "folder":
        print("A folder's classes and sizes come from its images; this is for 10 classes of 3×96×96.")
    network = app.build_model(_STAND_IN if app.dataset == "folder" else app.datamodule.spec).network
    print(network)
    if app.method == "cnn":
        swapped = {name: layer.extra_repr() for name, layer in structured_layers(network.backbone).items()}
        for title, layers in (("Swapped", swapped), ("Left alone", unswapped(network.backbone))):
            print(f"\n{title}: {len(layers)}", *(f"  {name}: {note}" for name, note in layers.items()), sep="\n")
        print(f"\nPlain network: {sum(p.numel() for p in network.plain_backbone().parameters()):,} parameters")
    print(f"This network: {sum(p.numel() for p in network.parameters()):,} parameters")


def inspect(arguments: list[str]) -> None:
    parser = Parser("inspect", __doc__)
    parser.add_argument("--ckpt_path", type=user_path, metavar="FILE")
    parser.add_argument("--output", type=user_path, metavar="FILE.html")
    args, rest = parser.parse_known_args(arguments)
    if rest and not args.ckpt_path and not args.output:
        return _print_network(rest)
    if rest or not args.ckpt_path or not args.output:
        parser.error("Give --ckpt_path FILE with --output FILE.html, or else --config FILE")
    check_output(args.output, ".html", ".htm")
    from fracsrf_pl.commands.report import report
    from fracsrf_pl.models.checkpoints import read_checkpoint

    write_text(args.output, report(read_checkpoint(args.ckpt_path)))
    print(f"Wrote {args.output}")
