import torch

from dpobs.models.layers.fusion import StructuralAttentionGate


def test_structural_attention_gate_matches_paper_formula():
    gate = StructuralAttentionGate(2, 3)
    features = torch.randn(1, 2, 4, 4)
    guide = torch.randn(1, 3, 4, 4)
    logits = torch.einsum("oi,bihw->bohw", gate.conv.weight[..., 0, 0], guide) + gate.conv.bias[:, None, None]
    torch.testing.assert_close(gate(features, guide), features / (1 + (-logits).exp()))
