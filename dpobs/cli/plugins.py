"""List the registered components, or create a plugin package."""

import argparse
from pathlib import Path

from dpobs import apis, plugins, scaffold
from dpobs.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    list_parser = subparsers.add_parser("list", help="list each registry's components, with their source and summary")
    options.add_plugins(list_parser)
    new_parser = subparsers.add_parser(
        "new", help="create an installable package with a working component and its test in the directory NAME"
    )
    new_parser.add_argument("name", metavar="NAME", help="the component's name, such as snow or bird-droppings")
    new_parser.add_argument(
        "--kind", choices=scaffold.KINDS, default="synthesizer", help="the kind of component (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> int:
    if args.action == "new":
        _create_plugin(args.name, args.kind)
    else:
        _print_components()
    return 0


def _create_plugin(name: str, kind: str) -> None:
    command = scaffold.write_plugin(name, Path(), kind)
    print(f"wrote {name}/. Next:")
    print(f"  {command}")
    print(f"  pip install --editable ./{name}")
    print(f"  pytest {name}")


def _print_components() -> None:
    for registry_name, components in apis.list_components().items():
        name_width = max(len(component.name) for component in components)
        source_width = max(len(str(component.source)) for component in components)
        print(f"{registry_name}:")
        for name, source, summary in components:
            print(f"  {name:{name_width}}  {source!s:{source_width}}  {summary}".rstrip())
    if plugins.import_errors:
        print("broken:")
        for source, error in plugins.import_errors.items():
            print(f"  {source}: {error}")
