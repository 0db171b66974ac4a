import torch

from dpobs.models.discriminators import AttentiveDiscriminator
from dpobs.utils.modules import count_parameters


def test_attentive_discriminator_matches_reference_shapes_and_parameter_count():
    with torch.device("meta"):
        discriminator = AttentiveDiscriminator()
        outputs = discriminator(torch.empty(2, 3, 224, 224))
    assert [output.shape for output in outputs] == [(2, 1, 224, 224), (2, 1, 1, 1)]
    assert count_parameters(discriminator) == 7_737_746
