import pytest
import torch

from dpobs import DpobsError


def test_unknown_mode_is_rejected(build_model):
    with pytest.raises(DpobsError, match="unknown mode 'train'"):
        build_model("nafnet_compact")({"image": torch.rand(1, 1, 8, 8)}, "train")


def test_missing_input_is_named(build_model):
    with pytest.raises(DpobsError, match="reads 'right', but the data has only: left"):
        build_model("dprrn_compact")({"left": torch.rand(1, 1, 8, 8)})


@pytest.mark.parametrize(("config_name", "mode"), [("unveil", "predict"), ("mprnet_compact", "loss")])
def test_forward_compiles_without_graph_breaks(build_model, config_name, mode):
    model = build_model(config_name).eval()
    batch = {name: torch.rand(1, channels, 21, 35) for name, channels in model.inputs.items()}
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    with torch.no_grad():
        torch.testing.assert_close(compiled(batch, mode, {"restored"}), model(batch, mode, {"restored"}))
