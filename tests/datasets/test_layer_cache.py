"""Training batches from the layer cache."""

import pytest
import torch
from mmcv.transforms import BaseTransform

from dpobs import DpobsError
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.datasets.layer_cache import LayerCacheSettings
from dpobs.datasets.stream import TrainingStream
from dpobs.registry import TRANSFORMS
from dpobs.structures import Size

CPU = torch.device("cpu")
SETTINGS = LayerCacheSettings(reuse=3, depth=2, margin=4)


@pytest.fixture
def build_stream(tiny_config, photos):
    def build(overrides=None, settings=SETTINGS, seed=0):
        dataset = build_dataset(load_config(tiny_config, overrides, photos), "train")
        return TrainingStream(dataset, Size(32, 24), seed, layer_cache=settings)

    return build


def test_sample_depends_only_on_seed_and_position(build_stream, monkeypatch):
    expected = list(build_stream().iterate_batches(0, 8, 4, CPU))
    resumed_with_workers = list(build_stream().iterate_batches(5 * 4, 3, 4, CPU, workers=2))
    torch.testing.assert_close(resumed_with_workers, expected[5:], atol=0, rtol=0)
    assert not torch.equal(next(build_stream(seed=1).iterate_batches(0, 1, 4, CPU))["image"], expected[0]["image"])

    monkeypatch.setattr("dpobs.utils.dist.shard_by_rank", lambda items: items[1::2])
    for shard, batch in zip(build_stream().iterate_batches(0, 8, 4, CPU), expected, strict=True):
        torch.testing.assert_close(shard["image"], batch["image"][1::2])


def test_one_entry_is_rendered_per_reuse_samples(build_stream, monkeypatch):
    stream = build_stream()
    render = stream.dataset.renderer.render_irradiance
    calls = []
    monkeypatch.setattr(stream.dataset.renderer, "render_irradiance", lambda draws: calls.append(1) or render(draws))
    images = torch.cat([batch["image"] for batch in stream.iterate_batches(0, 9, 2, CPU)])
    assert len(calls) == 2 * SETTINGS.depth + 9 * 2 // SETTINGS.reuse
    assert len(images.unique(dim=0)) == 18


def test_batches_have_the_keys_and_shapes_of_uncached_ones(build_stream):
    cached, uncached = (next(build_stream(settings=s).iterate_batches(0, 1, 2, CPU)) for s in (SETTINGS, None))
    assert [(key, values.shape, values.dtype) for key, values in cached.items()] == [
        (key, values.shape, values.dtype) for key, values in uncached.items()
    ]


@pytest.mark.parametrize(("synthesizer_type", "expected_scene_count"), [("Raindrops", 1), ("Fence", 3)])
def test_only_scene_independent_layers_get_other_scenes(build_stream, synthesizer_type, expected_scene_count):
    overrides = {
        "synthesis.synthesizer": dict(_delete_=True, type=synthesizer_type, distance=0.05),
        "synthesis.sensor": dict(noise=0, vignetting=0, imbalance=0, exposure_stops=0),
        "synthesis.clear": 0,
        "data.transforms": [],
    }
    stream = build_stream(overrides, LayerCacheSettings(reuse=1000, depth=3, margin=0))
    scenes_by_layer = {}
    for batch in stream.iterate_batches(1, 60, 1, CPU):
        layer_key = batch["radial"].numpy().tobytes()  # the layer's position in the frame
        scenes_by_layer.setdefault(layer_key, set()).add(batch["clean"].numpy().tobytes())
    assert [len(scenes) for scenes in scenes_by_layer.values()] == [expected_scene_count] * 3


def test_per_sample_transform_runs_between_batched_ones(build_stream):
    @TRANSFORMS.register_module(force=True)
    class FillWithRandomValue(BaseTransform):
        def transform(self, results):
            return results | {"image": torch.full_like(results["image"], results["rng"].uniform(0.2, 0.3))}

    transforms = [dict(type="DualPixelFlip"), dict(type="FillWithRandomValue"), dict(type="FlipAndTurn")]
    image = next(build_stream({"data.transforms": transforms}).iterate_batches(0, 1, 3, CPU))["image"]
    assert len(image.unique()) == 3
    assert 0.2 <= image.min() < image.max() <= 0.3


def test_compiled_batches_match_eager_ones_without_recompiling(build_stream):
    transforms = [dict(type=name) for name in ("DualPixelFlip", "RandomTone", "Grain", "AsSubject", "ImageMismatch")]
    stream = build_stream({"data.transforms": transforms})
    torch.compiler.reset()
    with torch._dynamo.config.patch(error_on_recompile=True):
        compiled = list(stream.iterate_batches(0, 4, 2, CPU, compile_options=dict(backend="eager", fullgraph=True)))
    torch.testing.assert_close(compiled, list(stream.iterate_batches(0, 4, 2, CPU)))


def test_batches_are_composited_without_reading_values(build_stream):
    stream = build_stream({"data.transforms": [dict(type="DualPixelFlip"), dict(type="Grain")]})
    assert [batch["image"].device.type for batch in stream.iterate_batches(0, 2, 2, torch.device("meta"))] == [
        "meta"
    ] * 2


def test_invalid_setting_names_its_key():
    with pytest.raises(DpobsError, match=r"train_cfg.layer_cache.reuse=0"):
        LayerCacheSettings(reuse=0)
