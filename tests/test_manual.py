"""The manual's commands, code and links. Commands that are too slow to run are parsed, and their configs loaded."""

import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import cv2
import pytest

from dpobs.assembly.config import list_shipped_configs, load_config
from dpobs.cli import parse_arguments

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "configs/*.md", "plugins/*/*.md")
    for path in ROOT.glob(pattern)
)
# In execution order: a page may use the files that an earlier one wrote.
SEQUENTIAL_PAGES = [
    "docs/guides/restore_capture.md",
    "README.md",
    "docs/restoring.md",
    "docs/training.md",
    "docs/weights.md",
    "docs/comparing.md",
]
PAGES_WITH_COMMANDS = [
    *SEQUENTIAL_PAGES,
    "model_zoo.md",
    "docs/guides/add_component.md",
    "docs/guides/deploy.md",
    "docs/guides/fine_tune.md",
    "docs/guides/reproduce_table.md",
    "docs/guides/train_own_data.md",
    "docs/model_card.md",
    "docs/plugins.md",
    "plugins/dirt/README.md",
    "plugins/rain-streaks/README.md",
    "plugins/reflections/README.md",
]
# Commands with one of these arguments have dedicated tests or require a GPU.
SKIPPED_ARGUMENTS = {"ui", "export", "import", "dprrn_pixel4", "stages.segment=None", "table1_full"}
SMALL_DATA_OPTIONS = [
    "data.samples.val=1",
    "data.samples.test=2",
    "synthesis.region=(96, 64)",
    "train_cfg.layer_cache=None",
]
SMALL_FRAME_OPTIONS = ["synthesis.camera.width=400", "synthesis.region=(96, 64)"]


class Command(NamedTuple):
    environment: dict[str, str]
    arguments: list[str]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def find_commands(page):
    """Return the `dpobs` commands in a page's shell blocks, except for synopses, which contain brackets."""
    commands = []
    for line in "".join(find_code_blocks(page, "sh")).replace("\\\n", "").splitlines():
        line = re.sub(r"^python tools/(train|test)\.py|^torchrun .* -m dpobs (\w+)", r"dpobs \1\2", line)
        match = re.match(r"(?:(?P<variable>\w+)=(?P<value>\S+) )?dpobs (?P<arguments>.*)", line)
        if match and "[" not in line:
            environment = {match["variable"]: match["value"]} if match["variable"] else {}
            commands.append(Command(environment, shlex.split(match["arguments"], comments=True)))
    return commands


def shorten_command(arguments, config_options):
    """Return `arguments` with two training steps, few and small samples, and `config_options`."""
    arguments = list(arguments)
    for flag in {"--budget", "--iters"}.intersection(arguments):
        index = arguments.index(flag)
        arguments[index : index + 2] = ["--iters", "2"]
    if arguments[0] in ("train", "test", "compare", "synth", "check"):
        arguments += ["--cfg-options", *SMALL_DATA_OPTIONS, *config_options]
    return arguments


def find_missing_files(*paths):
    return [path for path in paths if not Path(path).is_file()]


@pytest.fixture
def run_page(cli, pair, photos, tmp_path, monkeypatch):
    """A function that runs a page's shortened commands in `tmp_path` and returns their stdout.

    A command that an earlier page already ran is not repeated. `replacements` maps an argument to a list of arguments.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DPOBS_CACHE", str(tmp_path / "cache"))
    Path("DIRECTORY").mkdir()
    input_paths = {"LEFT": "DIRECTORY/a_left.png", "RIGHT": "DIRECTORY/a_right.png", "IMAGE": "image.png"}
    for path, pixels in zip(input_paths.values(), (*pair, pair[0]), strict=True):
        cv2.imwrite(path, pixels)
    placeholders = input_paths | {"OUT": "out.png", "DIR": "restored", "PHOTOS": str(photos)}
    executed_arguments = []

    def run_commands(page, config_options=(), replacements=None):
        commands = [command for command in find_commands(page) if SKIPPED_ARGUMENTS.isdisjoint(command.arguments)]
        assert commands, f"{page} has no command to execute"
        substitutions = {name: [value] for name, value in placeholders.items()} | (replacements or {})
        output = ""
        for command in commands:
            arguments = [value for argument in command.arguments for value in substitutions.get(argument, [argument])]
            if arguments in executed_arguments:
                continue
            executed_arguments.append(arguments)
            with monkeypatch.context() as patch:
                for variable, value in command.environment.items():
                    patch.setenv(variable, value)
                output += cli(*shorten_command(arguments, config_options))
        return output

    return run_commands


def test_commands_are_found_on_exactly_the_expected_pages():
    assert {page for page in PAGES if find_commands(page)} == set(PAGES_WITH_COMMANDS)


@pytest.mark.parametrize("page", PAGES_WITH_COMMANDS)
def test_commands_parse_and_their_configs_load(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    commands = find_commands(page)
    assert commands, f"{page} has no dpobs command in an sh block"
    for command in commands:
        args = parse_arguments(command.arguments)
        names = args.models if args.command == "compare" else [getattr(args, "config", None) or ""]
        for name in names:
            if Path(name).stem in list_shipped_configs():
                load_config(name, dict(getattr(args, "cfg_options", ())))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_anchors_resolve(page):
    page_path = ROOT / page
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page_path.read_text("utf-8")):
        target_path = page_path.parent / target if target else page_path
        assert target_path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", target_path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_pages_execute_in_order_in_an_empty_directory(run_page):
    shutil.copytree(ROOT / "configs", "configs")
    for page in SEQUENTIAL_PAGES:
        run_page(page)
    assert find_missing_files("restored.png", "mask.png", "out.png", "restored/a.png") == []
    Path("mask.png").unlink()  # docs/python.md writes it too

    code_blocks = find_code_blocks("docs/python.md", "python")
    assert code_blocks
    for code in code_blocks:
        exec(code, {})

    expected_paths = ["shown/0000.png", "results/report.html", "mask.png", "work_dirs/trial/best.safetensors"]
    assert find_missing_files(*expected_paths) == []
    assert list(Path("cache").glob("mine-*.safetensors"))


def test_own_data_guide_trains_on_stored_pairs(run_page, cli, photos):
    cli(
        "synth",
        "unveil_compact",
        "-o",
        "rendered",
        "--data",
        photos,
        "--count",
        10,
        "--cfg-options",
        *SMALL_FRAME_OPTIONS,
    )
    for split in ("train", "val", "test"):
        for key, directory in {"left": "lq_left", "right": "lq_right", "clean": "gt"}.items():
            shutil.copytree(Path("rendered", split, key), Path("PAIRS", split, directory))

    output = run_page("docs/guides/train_own_data.md", ["stages.restore.crop=(32, 32)"])

    assert "splits: 8 in train; 1 in val; 1 in test" in output
    assert "training on 8 stored captures" in output
    assert find_missing_files("work_dirs/own_data/best.safetensors", "out.png") == []
    assert len(list(Path("predictions/restored").rglob("*.png"))) == 1


def test_table_guide_writes_its_tables_and_prints_its_model_size(run_page):
    page = "docs/guides/reproduce_table.md"
    options = [*SMALL_FRAME_OPTIONS, "stages.segment.crop=(32, 32)", "stages.segment.batch_size=2"]
    # The cluster example runs with the compact model and one seed.
    replacements = {"dp_unet_pixel4": ["dp_unet_compact", "--iters", "2"], "runs/*": ["runs/dp_unet_seed0"], "3": ["1"]}

    output = run_page(page, options, replacements)

    assert find_code_blocks(page, "text")[0] in output
    table = Path("table1/results.md").read_text("utf-8")
    assert re.findall(r"^\| (\w+_compact).*±", table, re.MULTILINE) == [
        "rgb_unet_compact",
        "dp_unet_compact",
        "freq_dp_net_compact",
    ]
    assert find_missing_files("table1/report.html", "metrics.json", "metrics.csv", "table1_cluster/results.md") == []
    assert find_missing_files("images/mask/coffee.png", "images/mask/rocket.png") == []


def test_fine_tuning_guide_validates_before_training(run_page):
    page = "docs/guides/fine_tune.md"
    Path("configs").mkdir()  # `dpobs_cobweb` is on pytest's `pythonpath`
    Path("configs/unveil_cobweb.py").write_text(find_code_blocks(page, "python")[0])

    output = run_page(page, [*SMALL_FRAME_OPTIONS, "stages.fine_tune.crop=(32, 32)"])

    assert re.findall(r"validation at step (\d+)", output) == ["0", "2"]
    assert find_missing_files("unveil_cobweb_preview.png", "work_dirs/unveil_cobweb/best.safetensors") == []
