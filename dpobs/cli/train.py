"""Train the model of a config."""

import argparse

from dpobs import apis
from dpobs.cli import options
from dpobs.io.work_dir import BEST_FILENAME


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_work_dir(parser)
    options.add_length(parser)
    parser.add_argument("--resume", action="store_true", help="resume from the checkpoint in --work-dir, if one exists")
    options.add_device_and_precision(parser, default_precision=None)
    parser.add_argument(
        "--amp", dest="precision", action="store_const", const="fast", help="the same as --precision fast"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="replace the config's seed")
    options.add_launcher(parser)


def run(args: argparse.Namespace) -> int:
    budget = options.budget(args)
    overrides = {key: getattr(args, key) for key in ("seed", "launcher") if getattr(args, key) is not None}
    if args.precision:
        overrides |= {"train_cfg.precision": args.precision, "train_cfg.tf32": args.precision != "exact"}
    config = options.load_config(args, overrides)
    work_dir = options.get_work_dir(args)
    runner = apis.train(config, work_dir, iters=args.iters, budget=budget, resume=args.resume, device=args.device)
    if not runner.train_loop.is_finished:
        print(f"stopped and saved after step {runner.iter} of {runner.max_iters}; continue with --resume")
        return options.EXIT_INTERRUPTED
    if runner.iter < runner.max_iters:
        summary = f"finished early, after step {runner.iter} of {runner.max_iters}"
    else:
        summary = f"finished; --iters {runner.max_iters} repeats this length"
    print(f"{summary}; the best weights are {work_dir / BEST_FILENAME}")
    return 0
