"""The viewer's model list."""

import pytest

from dpobs import zoo
from dpobs.viewer.catalog import format_model_slug, list_models


@pytest.fixture(autouse=True)
def _cache_all_weights(monkeypatch):
    monkeypatch.setattr(zoo, "find_local_weights", lambda name, entry: True)


def test_recommended_models_precede_user_models_and_baselines():
    entries = list_models(["user.safetensors", "unveil"])
    names = [entry.name for entry in entries]
    recommended_names = [entry.name for entry in entries if entry.group == "Recommended"]
    assert names[0] == "unveil"
    assert {"dprrn_compact", "fence_pipeline_compact"} < set(recommended_names)
    assert names[: len(recommended_names) + 1] == [*recommended_names, "user.safetensors"]
    assert len(names) == len(set(names))


def test_every_model_has_a_purpose():
    purposes = {entry.name: entry.purpose.lower() for entry in list_models(["user.safetensors"])}
    assert all(purposes.values())
    assert "raindrops" in purposes["dprrn_compact"]
    assert "fences" in purposes["fence_pipeline_compact"]


def test_list_excludes_segmenters_inpainters_and_uncached_weights(monkeypatch):
    monkeypatch.setattr(zoo, "find_local_weights", lambda name, entry: name != "dprrn_compact")
    names = {entry.name for entry in list_models([])}
    assert "attgan_authors" in names
    assert not {"big_lama", "freq_dp_net_15m", "dprrn_compact"} & names


@pytest.mark.parametrize(
    ("model", "expected"),
    [("unveil", "unveil"), ("work_dirs/my run/best.safetensors", "my_run_best"), ("../snow.safetensors", "snow")],
)
def test_model_slug_is_a_valid_part_of_a_file_name(model, expected):
    assert format_model_slug(model) == expected
