from pathlib import Path

import torch
from dpobs_cobweb import Cobweb

from dpobs import apis
from dpobs.io.weights import read_weights
from dpobs.testing import check_synthesizer

CONFIG_PATH = Path(__file__).parents[1] / "configs/unveil_cobweb.py"


def test_synthesizer_satisfies_contract():
    check_synthesizer(dict(type=Cobweb.__name__))


def test_config_adds_cobweb_to_the_recipe_of_the_shipped_weights():
    assert len(CONFIG_PATH.read_text().splitlines()) < 10
    config = apis.load_config(CONFIG_PATH)
    shipped = read_weights(apis.fetch_weights("unveil"))
    shipped_config = shipped.recipe["config"]
    expected_parts = [shipped_config["synthesis"]["synthesizer"], dict(type="Cobweb")]
    assert config["synthesis"]["synthesizer"]["parts"] == expected_parts
    assert config["model"] == shipped.model
    assert config["optim_wrapper"]["optimizer"]["lr"] <= shipped_config["optim_wrapper"]["optimizer"]["lr"] / 5


def test_fine_tuning_starts_from_the_shipped_weights_and_logs_each_type(tmp_path):
    options = {
        "synthesis.synthesizer.weights": (1, 1),
        "synthesis.region": (64, 64),
        "data.samples.val": 4,
        "stages.fine_tune.crop": (32, 32),
        "stages.fine_tune.batch_size": 1,
        "train_cfg.layer_cache": None,
    }
    apis.train(apis.load_config(CONFIG_PATH, options), tmp_path, iters=1)
    expected = {key: tensor.float() for key, tensor in read_weights(apis.fetch_weights("unveil")).tensors.items()}
    torch.testing.assert_close(read_weights(tmp_path / "best.safetensors").tensors, expected, atol=1e-3, rtol=0)
    (log_path,) = tmp_path.rglob("*.log")
    (first_validation,) = (line for line in log_path.read_text().splitlines() if "validation at step 0" in line)
    assert "psnr/Cobweb" in first_validation
