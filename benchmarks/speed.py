"""Measure the CPU time and peak memory of each workload and its baseline. Run this on an idle machine.

The default model has its own benchmark, inference_speed.py.
"""

import argparse
import tempfile
from pathlib import Path

from timing import Measurement, Row, measure_case


def main() -> None:
    # Every measurement process imports this module, so top-level imports would count toward its peak memory.
    import data
    import restoring
    import torch
    import training

    from dpobs.utils.precision import describe_hardware

    groups = {
        "networks": restoring.generate_network_rows,
        "python": restoring.generate_python_api_rows,
        "commands": restoring.generate_command_rows,
        "viewer": restoring.generate_viewer_rows,
        "steps": training.generate_step_rows,
        "operations": training.generate_operation_rows,
        "synthesis": data.generate_synthesis_rows,
        "scoring": data.generate_evaluation_rows,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups, help="run only these groups of rows")
    args = parser.parse_args()

    hardware = describe_hardware(torch.device("cpu"), "fast")
    print(f"torch {torch.__version__}, {hardware}, {torch.backends.cpu.get_cpu_capability()}\n")
    print("| Work | ms | GB | Baseline | ms | GB | Speed-up |\n|---|---:|---:|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as directory:
        for group_name in args.only:
            for row in groups[group_name](Path(directory)):
                print(_measure_row(row), flush=True)


def _measure_row(row: Row) -> str:
    """Measure `row` and its baseline, and return a Markdown table row."""
    measurement = measure_case(row.case)
    baseline_cells = "| |"
    if row.baseline:
        baseline = measure_case(row.baseline)
        baseline_cells = f"{_format_cells(baseline)} | {baseline.seconds / measurement.seconds:.2f}x"
    return f"| {row.label} | {_format_cells(measurement)} | {row.baseline_label} | {baseline_cells} |"


def _format_cells(measurement: Measurement) -> str:
    milliseconds = measurement.seconds * 1000
    decimals = 0 if milliseconds > 20 else 1
    return f"{milliseconds:,.{decimals}f} | {measurement.peak_bytes / 1e9:.2f}"


if __name__ == "__main__":
    main()
