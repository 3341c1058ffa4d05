"""Write a checkpoint's network as one .onnx or .pt2 file that runs without this package.

It takes floats in [0, 1] of shape (batch, channels, height, width), at any batch size, and gives class scores.
"""

from fracsrf_pl.commands.arguments import Parser, check_output, user_path


def export(arguments: list[str]) -> None:
    parser = Parser("export", __doc__)
    parser.add_argument("--ckpt_path", type=user_path, required=True, metavar="FILE")
    parser.add_argument("--output", type=user_path, required=True, metavar="FILE", help="ends in .onnx or .pt2")
    args = parser.parse_args(arguments)
    check_output(args.output, ".onnx", ".pt2")
    from fracsrf_pl.models.checkpoints import load_network
    from fracsrf_pl.models.exporting import export_network

    network = load_network(args.ckpt_path)
    error = export_network(network, args.output)
    spec = network.spec
    print(f"Wrote {args.output}: (batch, {spec['channels']}, {spec['height']}, {spec['width']}) in [0, 1] to", end=" ")
    print(f"{len(spec['classes'])} class scores. It matches the checkpoint to {error:.1e}.")
