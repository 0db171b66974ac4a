"""List or fetch zoo weights, import a paper authors' checkpoint, or publish weights."""

import argparse
from pathlib import Path

from dpobs import apis
from dpobs.errors import DpobsError
from dpobs.zoo.index import INDEX_FILENAME, load_shipped_index


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    subparsers.add_parser("list", help="list the models and whether each is cached")

    get_parser = subparsers.add_parser("get", help="download a model unless it is cached, and print its path")
    get_parser.add_argument("name", metavar="NAME", help="a zoo model name")

    import_parser = subparsers.add_parser(
        "import", help="convert a paper authors' checkpoint to a weights file, without executing its code"
    )
    import_parser.add_argument(
        "architecture", metavar="ARCHITECTURE", help="attgan, ccn, dgunet, dprrn, lama, mprnet, nafnet or restormer"
    )
    import_parser.add_argument("file", type=Path, metavar="FILE", help="the authors' PyTorch or safetensors checkpoint")

    publish_parser = subparsers.add_parser(
        "publish", help=f"write a checkpoint's weights without training state, and add them to {INDEX_FILENAME}"
    )
    publish_parser.add_argument("file", type=Path, metavar="CHECKPOINT", help="a training checkpoint")
    publish_parser.add_argument(
        "--config", metavar="NAME", help="the config name in the index (default: the stem of --output)"
    )
    publish_parser.add_argument("--note", default="", metavar="TEXT", help="a one-line description for the index")
    publish_parser.add_argument("--float32", action="store_true", help="keep full precision, at twice the file size")

    for subparser in (import_parser, publish_parser):
        subparser.add_argument(
            "-o", "--output", type=Path, required=True, metavar="OUT.safetensors", help="the weights file to write"
        )


def run(args: argparse.Namespace) -> int:
    match args.action:
        case "list":
            _print_models()
        case "get":
            print(apis.fetch_weights(args.name))
        case "import":
            _import_checkpoint(args)
        case "publish":
            _publish_weights(args)
    return 0


def _print_models() -> None:
    models = apis.list_models()
    name_width = max(len(model.name) for model in models)
    for model in models:
        print(f"{model.name:{name_width}}  {model.availability:8}  {model.note}")


def _import_checkpoint(args: argparse.Namespace) -> None:
    if args.output.exists():
        raise DpobsError(f"{args.output}: already exists; choose a different --output")
    config_name = apis.import_checkpoint(args.architecture, args.file, args.output)
    print(f"wrote {args.output}: the model of config {config_name}, in the checkpoint's variant")


def _publish_weights(args: argparse.Namespace) -> None:
    entry = apis.publish_weights(args.file, args.output, args.config, args.note, half=not args.float32)
    details = f"{entry['bytes']:,} bytes, SHA-256 {entry['sha256']}"
    print(f"wrote {args.output} ({details}) and its entry in {INDEX_FILENAME}")
    name = args.output.stem
    shipped_entry = load_shipped_index()["models"].get(name)
    if shipped_entry and shipped_entry.get("sha256") != entry["sha256"]:
        print(f"the name {name} means the zoo's own weights; load this file by path, or publish under another name")
