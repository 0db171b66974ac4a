import torch

from dpobs.io.legacy_checkpoint import read_legacy_checkpoint


def save_legacy_checkpoint(content, directory):
    path = directory / "legacy.pth"
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def test_tensors_of_any_dtype_and_strides_round_trip(tmp_path):
    tensor = torch.rand(4, 6)
    variants = {"slice": tensor[1:, ::2], "transposed": tensor.T, "half": tensor.half()}
    variants |= {"bfloat16": tensor.bfloat16(), "bool": tensor > 0.5, "byte": (255 * tensor).byte()}
    content = {
        "state_dict": torch.nn.BatchNorm2d(3).state_dict() | variants,
        "parameter": torch.nn.Parameter(tensor.double()),
        "epoch": 3,
    }
    actual = read_legacy_checkpoint(save_legacy_checkpoint(content, tmp_path))
    torch.testing.assert_close(actual, content, atol=0, rtol=0)


def test_pickled_code_is_not_executed(tmp_path):
    marker_path = tmp_path / "executed"

    class Payload:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    path = save_legacy_checkpoint({"payload": Payload(), "weight": torch.ones(2)}, tmp_path)
    assert read_legacy_checkpoint(path)["weight"].tolist() == [1, 1]
    assert not marker_path.exists()


def test_truncated_file_is_rejected(run_failing_cli, tmp_path):
    path = save_legacy_checkpoint({"weight": torch.rand(100)}, tmp_path)
    path.write_bytes(path.read_bytes()[:-4])
    assert "not a PyTorch checkpoint" in run_failing_cli(
        "zoo", "import", "dprrn", path, "-o", tmp_path / "w.safetensors"
    )
