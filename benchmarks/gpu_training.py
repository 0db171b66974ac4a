"""Time training on a GPU, synthesis and augmentation included, against a plain eager TF32 loop on a ready batch."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from subprocess import PIPE
from typing import Any, NamedTuple

import timm
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from dpobs.assembly.config import load_config
from dpobs.engine.training import train

_READY_LINE = "ready"
_TIMED_SECONDS = 4
_WARMUP_STEPS = 70  # more than the workers prefetch, so that a slow stream cannot hide behind its queue
_MAX_WARMUP_SECONDS = 6
_ECHO_CYCLE = 128  # steps in which a stream with `echoes=4` renders once and echoes three times


class Case(NamedTuple):
    """A stage of a config, and the options of both the run and its baseline."""

    stage: str
    options: dict[str, Any]


CASES = {
    "dprrn_pixel4": Case("remove", {}),
    "freq_dp_net_pixel4": Case("segment", {}),
    "restormer_dp_pixel4": Case("crop128", {"train_cfg.micro_batch": 8}),  # the authors' batch per GPU
    "lama_fence_pixel4": Case("inpaint", {}),
    "unveil_gpu": Case("large", {}),
}


class _TimingCompleteError(Exception):
    """Ends a run before its validation, with the result as the argument."""


class _StepTimer:
    """Measures steps after a warm-up, over a multiple of `cycle` steps, along with the GPU's utilization."""

    def __init__(self, warmup_steps: int, cycle: int = 1) -> None:
        self.warmup_steps = warmup_steps
        self.cycle = cycle
        self.step_count = 0
        self.start: tuple[int, float] | None = None

    def record_step(self) -> None:
        """Call this after each step. Raises `_TimingCompleteError` when the measurement is complete."""
        self.step_count += 1
        if self.step_count == 3:  # compilation and graph capture are over
            torch.cuda.synchronize()
            print(_READY_LINE, flush=True)
            sys.stdin.readline()  # the variants start together, and `time_variants` then runs one at a time
            self.warmup_deadline = time.perf_counter() + _MAX_WARMUP_SECONDS
        if self.step_count < 4 or self.step_count % self.cycle:
            return
        if self.start is None:
            if self.step_count >= self.warmup_steps or time.perf_counter() > self.warmup_deadline:
                query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-lms", "200"]
                self.monitor = subprocess.Popen(query, stdout=PIPE, text=True)
                torch.cuda.synchronize()
                self.start = self.step_count, time.perf_counter()
        elif time.perf_counter() - self.start[1] >= _TIMED_SECONDS:
            torch.cuda.synchronize()
            seconds = (time.perf_counter() - self.start[1]) / (self.step_count - self.start[0])
            self.monitor.terminate()
            utilization = fmean(map(float, self.monitor.communicate()[0].split()))
            raise _TimingCompleteError({"milliseconds": 1000 * seconds, "utilization": utilization})


@HOOKS.register_module()
class StepTimingHook(Hook):
    """Runs a `_StepTimer` inside a training run."""

    def __init__(self, cycle: int) -> None:
        self.timer = _StepTimer(_WARMUP_STEPS, cycle)

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any, outputs: Any) -> None:
        self.timer.record_step()


def load_stage_config(name: str, options: dict[str, Any], data: Path | None) -> dict[str, Any]:
    """Load the config `name` with only the stage of its case."""
    config = load_config(name, CASES[name].options | options, data)
    return config | {"stages": {CASES[name].stage: config["stages"][CASES[name].stage]}}


def run_training(name: str, options: dict[str, Any], data: Path | None, cycle: int = 1) -> None:
    """Train as `tools/train.py` does. This uses only names that every release has."""
    hook = {"type": "StepTimingHook", "cycle": cycle}
    with tempfile.TemporaryDirectory() as work_dir:
        train(load_stage_config(name, options | {"custom_hooks": [hook]}, data), Path(work_dir), iters=10**6)


def run_plain_loop(name: str, data: Path | None) -> None:
    """Train as authors' code does: eager, TF32, `cudnn.benchmark`, channels first, and the loss read at each step."""
    import baselines
    from training import use_plain_operations

    from dpobs.assembly.components import build_dataset, build_model
    from dpobs.engine.objectives import DiscriminatorObjective, ModelObjective
    from dpobs.engine.optimizers import build_optimizer
    from dpobs.engine.stages import build_stages

    torch.backends.cudnn.benchmark = True
    device = torch.device("cuda")
    config = load_stage_config(name, {"train_cfg.layer_cache": None, "optim_wrapper.optimizer.foreach": True}, data)
    (stage,) = build_stages(config, build_dataset(config, "train"))
    batch_size = config["train_cfg"].get("micro_batch", stage.batch_size)
    batch = next(stage.stream.iterate_batches(0, 1, batch_size, device))
    model = build_model(config).to(device)
    baselines.force_channels_first(model)
    use_plain_operations()
    adversary = stage.build_adversary(device)
    objective = ModelObjective(model, stage.losses, adversary, use_bfloat16=False)
    optim_wrappers = [
        build_optimizer(model, config["optim_wrapper"]),
        *([adversary.optim_wrapper] if adversary else []),
    ]

    def backpropagate(losses: dict[str, torch.Tensor]) -> None:
        loss = torch.stack(list(losses.values())).sum()
        loss.backward()
        loss.item()

    timer = _StepTimer(warmup_steps=5)
    while True:
        for _ in range(stage.batch_size // batch_size):
            if adversary:
                adversary.discriminator.requires_grad_(False)
            losses, predictions = objective(batch)
            backpropagate(losses)
            if adversary:
                adversary.discriminator.requires_grad_(True)
                backpropagate(DiscriminatorObjective(adversary, use_bfloat16=False)(predictions, batch))
        for optim_wrapper in optim_wrappers:
            optim_wrapper.step()
            optim_wrapper.zero_grad()
        timer.record_step()


def measure(name: str, variant: str, data: Path | None) -> None:
    """Run one variant of a case in this process, and print its result as JSON."""
    create_model = timm.create_model  # random weights take as long as pretrained ones, and need no download
    timm.create_model = lambda *args, **kwargs: create_model(*args, **kwargs | {"pretrained": False})
    try:
        match variant:
            case "plain":
                run_plain_loop(name, data)
            case "release":
                run_training(name, {}, data, _ECHO_CYCLE)
            case "amp":
                run_training(name, {"compile": True, "train_cfg.precision": "fast"}, data)
            case "tf32":
                run_training(name, {"compile": True}, data)
    except _TimingCompleteError as result:
        print(json.dumps(result.args[0]))


def time_variants(name: str, variants: list[str], data: Path | None, release: Path | None) -> list[dict[str, float]]:
    """Measure each variant in a process of its own, while the others are idle."""
    processes = []
    for variant in variants:
        environment = dict(os.environ)
        if variant == "release":
            environment["PYTHONPATH"] = os.pathsep.join([str(release), os.environ.get("PYTHONPATH", "")])
        command = [sys.executable, __file__, "--measure", name, variant, *(["--data", str(data)] if data else [])]
        processes.append(subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=environment, text=True))
    for process in processes:
        assert process.stdout is not None
        if f"{_READY_LINE}\n" not in iter(process.stdout.readline, ""):
            raise RuntimeError(f"{name}: a measurement failed")
    return [json.loads(process.communicate("\n")[0].splitlines()[-1]) for process in processes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, help="the configs to time")
    parser.add_argument("--data", type=Path, help="photos (default: the embedded scenes)")
    parser.add_argument("--release", type=Path, help="a checkout of an earlier release: the baseline of unveil_gpu")
    parser.add_argument("--measure", nargs=2, metavar=("CONFIG", "VARIANT"), help="run one measurement and print JSON")
    args = parser.parse_args()
    if args.measure:
        measure(args.measure[0], args.measure[1], args.data)
        return

    print(f"torch {torch.__version__}, {torch.cuda.get_device_name()}\n")
    print("| Config | Variant | ms per step | GPU busy | Speed-up |\n|---|---|---:|---:|---:|")
    for name in args.only:
        variants = ["plain", "amp"]
        if name == "dprrn_pixel4":
            variants.append("tf32")
        elif name == "unveil_gpu":
            variants = ["release", "amp"] if args.release else ["amp"]
        results = time_variants(name, variants, args.data, args.release)
        for variant, result in zip(variants, results, strict=True):
            speedup = results[0]["milliseconds"] / result["milliseconds"]
            cells = f"{result['milliseconds']:.1f} | {result['utilization']:.0f}% | {speedup:.2f}x"
            print(f"| `{name}` | {variant} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
