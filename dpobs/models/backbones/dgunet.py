"""DGUNet (Mou, Wang and Zhang, CVPR 2022): proximal gradient descent, unfolded into stages."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, BackboneOutput, validate_iteration_count
from dpobs.models.layers.channel_attention import SharedPReLU, build_shallow_extractor
from dpobs.models.layers.plain import build_conv, to_channels_last
from dpobs.registry import BACKBONES

_RIDGE = 1e-10


class _StageOutput(NamedTuple):
    """What a stage passes to the next one. The lists are ordered from fine to coarse."""

    image: Tensor
    features: Tensor
    skips: list[Tensor]
    decoded: list[Tensor]


class _GradientStep(nn.Module):
    """A gradient step on the data term, with a learned degradation operator and its learned transpose."""

    def __init__(self, channels: int, width: int, prelu: nn.PReLU) -> None:
        super().__init__()
        self.degrade = nn.Sequential(build_conv(channels, width), SharedPReLU(prelu), build_conv(width, channels))
        self.transpose = nn.Sequential(build_conv(channels, width), SharedPReLU(prelu), build_conv(width, channels))
        self.step_size = nn.Parameter(torch.tensor([0.5]))

    def forward(self, estimate: Tensor, observed: Tensor) -> Tensor:
        error = estimate + self.degrade(estimate) - observed
        return estimate - self.step_size * (error + self.transpose(error))


class _SubspaceMerge(nn.Module):
    """Projects the previous stage's features onto `rank` predicted basis images, and fuses the projection."""

    onnx_unsupported_operation = "a matrix inverse"

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.basis = build_conv(2 * width, rank)
        self.fuse = build_conv(2 * width, width)

    def forward(self, features: Tensor, previous: Tensor) -> Tensor:
        basis = self.basis(torch.cat([features, previous], dim=1))
        # The authors invert without regularization, so a constant image, whose basis is singular, gives a non-finite
        # result. Float64 and the ridge keep it finite, and change other results by less than float32 resolves.
        with torch.autocast(features.device.type, enabled=False):
            basis = F.normalize(basis.flatten(2).double(), dim=2)
            gram = basis @ basis.mT + _RIDGE * torch.eye(basis.shape[1], dtype=basis.dtype, device=basis.device)
            projected = basis.mT @ torch.linalg.solve(gram, basis @ previous.flatten(2).mT.double())
        projected = projected.to(features.dtype).mT.unflatten(2, features.shape[2:])
        return features + self.fuse(torch.cat([features, projected], dim=1))


class _ConvBlock(nn.Module):
    """A residual block. With `use_norm`, half of its hidden channels are instance-normalized."""

    def __init__(self, in_channels: int, out_channels: int, use_norm: bool) -> None:
        super().__init__()
        self.conv1 = build_conv(in_channels, out_channels)
        self.conv2 = build_conv(out_channels, out_channels)
        self.norm = nn.InstanceNorm2d(out_channels // 2, affine=True) if use_norm else None
        self.shortcut = build_conv(in_channels, out_channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.conv1(features)
        if self.norm is not None:
            norm_channels = self.norm.num_features
            normalized = to_channels_last(self.norm(hidden[:, :norm_channels]))
            hidden = torch.cat([normalized, hidden[:, norm_channels:]], dim=1)
        hidden = self.conv2(F.leaky_relu(hidden, 0.2))
        return F.leaky_relu(hidden, 0.2) + self.shortcut(features)


class _StageFusion(nn.Module):
    """Scales and shifts an encoder level's features by the previous stage's features at the same resolution."""

    def __init__(self, decoded_channels: int, channels: int) -> None:
        super().__init__()
        self.from_encoder = build_conv(channels, channels)
        self.from_decoder = build_conv(decoded_channels, channels)
        self.scale = build_conv(channels, channels)
        self.shift = build_conv(channels, channels)

    def forward(self, features: Tensor, skip: Tensor, decoded: Tensor) -> Tensor:
        previous = F.leaky_relu(self.from_encoder(skip) + self.from_decoder(decoded), 0.1)
        return features + features * self.scale(previous).sigmoid() + self.shift(previous)


class _ProximalUNet(nn.Module):
    """The proximal mapping of one stage."""

    def __init__(self, channels: int, widths: Sequence[int], has_previous_stage: bool) -> None:
        super().__init__()
        levels = list(pairwise(widths))
        self.encoder = nn.ModuleList(_ConvBlock(fine, coarse, use_norm=True) for fine, coarse in levels)
        self.encoder.append(_ConvBlock(widths[-1], widths[-1], use_norm=True))
        self.fusions = nn.ModuleList(_StageFusion(fine, coarse) for fine, coarse in levels if has_previous_stage)
        self.downsample = nn.ModuleList(
            nn.Conv2d(width, width, 4, stride=2, padding=1, bias=False) for width in widths[1:]
        )
        self.upsample = nn.ModuleList(
            nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in reversed(levels)
        )
        self.skips = nn.ModuleList(build_conv(coarse, fine) for fine, coarse in reversed(levels))
        self.decoder = nn.ModuleList(_ConvBlock(2 * fine, fine, use_norm=False) for fine, _ in reversed(levels))
        self.to_image = build_conv(widths[0], channels, 1, bias=False)
        self.to_features = build_conv(widths[0], widths[0], 1, bias=False)

    def forward(self, features: Tensor, estimate: Tensor, previous: _StageOutput | None) -> _StageOutput:
        skips: list[Tensor] = []
        for level, downsample in enumerate(self.downsample):
            features = self.encoder[level](features)
            if previous is not None:
                features = self.fusions[level](features, previous.skips[level], previous.decoded[level])
            skips.append(features)
            features = downsample(features)
        features = self.encoder[-1](features)
        decoded: list[Tensor] = []
        for upsample, reduce, block, skip in zip(self.upsample, self.skips, self.decoder, reversed(skips), strict=True):
            features = block(torch.cat([upsample(features), reduce(skip)], dim=1))
            decoded.insert(0, features)
        return _StageOutput(estimate + self.to_image(features), features + self.to_features(features), skips, decoded)


@BACKBONES.register_module()
class DGUNet(Backbone):
    """Deep generalized unfolding network. The defaults are the authors' for deraining.

    The features are the last stage's, at full resolution. The other stages' images are the auxiliary outputs
    `restored_stage1` to `restored_stage{stages - 1}`.

    Args:
        widths: Channels of the shallow features, followed by those of the encoder levels.
        stages: Number of unfolded iterations, at least 3.
        step_width: Channels of the learned degradation operators.
        rank: Number of basis images through which features pass between stages.
        last_width: Output channels. If `plus` is set, they are `widths[0]`.
        plus: Build DGUNet+, whose middle stages do not share weights.
    """

    tiles_exactly = False  # instance normalization and the subspace projection are global

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[int] = (40, 60, 80, 100),
        stages: int = 7,
        step_width: int = 64,
        rank: int = 16,
        last_width: int = 56,
        plus: bool = False,
    ) -> None:
        super().__init__()
        if stages < 3 or len(widths) < 2:
            raise DpobsError(
                f"DGUNet: stages={stages} must be at least 3, and widths={widths!r} needs at least 2 items"
            )
        validate_iteration_count("stages", stages)
        width = widths[0]
        self.out_channels = width if plus else last_width
        self.size_multiple = 2 ** (len(widths) - 1)
        self.smallest_size = 2 * self.size_multiple  # instance normalization needs two pixels
        middle_module_count = stages - 2 if plus else 1
        merge_count = middle_module_count + 1 if plus else middle_module_count
        # For every middle stage, the index of its modules in `steps`, `shallow` and `unets`.
        self.middle_indices = [1 + stage % middle_module_count for stage in range(stages - 2)]

        self.step_prelu = nn.PReLU()
        self.shallow_prelu = nn.PReLU()
        self.middle_prelu = None if plus else nn.PReLU()
        middle_prelus = [self.middle_prelu or self.shallow_prelu] * middle_module_count
        prelus = [self.shallow_prelu, *middle_prelus, self.shallow_prelu]
        self.steps = nn.ModuleList(_GradientStep(in_channels, step_width, self.step_prelu) for _ in prelus)
        self.shallow = nn.ModuleList(build_shallow_extractor(in_channels, width, prelu) for prelu in prelus)
        self.merges = nn.ModuleList(_SubspaceMerge(width, rank) for _ in range(merge_count))
        self.unets = nn.ModuleList(
            _ProximalUNet(in_channels, widths, has_previous_stage=index > 0) for index in range(middle_module_count + 1)
        )
        self.fuse = None if plus else build_conv(2 * width, last_width, bias=False)
        # The authors' network never calls this layer, but their parameter count and their checkpoints include it.
        self.unused = None if plus else build_conv(2 * width, width, bias=False).requires_grad_(False)

    def forward(self, images: Tensor) -> BackboneOutput:
        images = to_channels_last(images)
        estimate = self.steps[0](images, images)
        previous = self.unets[0](self.shallow[0](estimate), estimate, None)
        auxiliary_outputs = {"restored_stage1": previous.image}

        for stage, index in enumerate(self.middle_indices, 2):
            estimate = self.steps[index](previous.image, images)
            features = self.merges[index - 1](self.shallow[index](estimate), previous.features)
            previous = self.unets[index](features, estimate, previous)
            auxiliary_outputs[f"restored_stage{stage}"] = previous.image

        features = self.shallow[-1](self.steps[-1](previous.image, images))
        if self.fuse is None:
            features = self.merges[-1](features, previous.features)
        else:
            features = self.fuse(torch.cat([features, previous.features], dim=1))
        return BackboneOutput(features, auxiliary_outputs)
