import torch

from dpobs.models.layers.plain import ChannelNorm


def test_channel_norm_subtracts_mean_only_with_bias():
    features = torch.tensor([1.0, 3.0]).view(1, 2, 1, 1)
    assert ChannelNorm(2, eps=0, bias=False)(features).flatten().tolist() == [1, 3]
    assert ChannelNorm(2, eps=0)(features).flatten().tolist() == [-1, 1]
