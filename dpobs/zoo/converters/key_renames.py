"""Rules that rename the state-dict keys of the authors' checkpoints to those of dpobs models.

A rule is a (pattern, replacement) pair for `re.sub`. All rules of a table are applied to every key, in order.
"""

import re
from collections.abc import Callable, Sequence

RenameRules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]

BACKBONE_PREFIX = "branch.backbone."


def _format_zero_based(template: str) -> Callable[[re.Match[str]], str]:
    """Return a replacement that formats `template` with the 1-based number in group 1, converted to 0-based."""
    return lambda match: template.format(int(match[1]) - 1)


def _build_branch_rules(head_pattern: str) -> RenameRules:
    """Return the final rules of a single-branch model: `head_pattern` becomes the head, and the rest the backbone."""
    return [(r"^", BACKBONE_PREFIX), (rf"^branch\.backbone\.{head_pattern}\.", "branch.head.conv.")]


DPRRN: RenameRules = [
    (r"^UNet_LR_Loc\.", "detectors.left.backbone."),
    (r"^UNet_RL_Loc\.", "detectors.right.backbone."),
    (r"^UNet_L\.", "removers.left.backbone."),
    (r"^UNet_R\.", "removers.right.backbone."),
    (r"^UNet_fusion\.", "fuser.backbone."),
    (r"backbone\.Conv\.", "head.conv."),
    (r"Conv_input\.0", "stem"),
    (r"Conv(\d)", _format_zero_based("encoder.{}")),
    (r"Up(\d)\.up", lambda match: f"decoder.{4 - int(match[1])}.reduce"),
    (r"Up_conv(\d)(_2)?", lambda match: f"decoder.{4 - int(match[1])}.{'skip' if match[2] else 'main'}"),
    (r"conv\.([01])", r"conv1.\1"),
    (r"conv\.([34])", lambda match: f"conv2.{int(match[1]) - 3}"),
    (r"reduce\.([12])", _format_zero_based("reduce.{}")),
    (r"(conv1|conv2|shortcut|reduce)\.0", r"\1.conv"),
    (r"(conv1|conv2|shortcut|reduce)\.1", r"\1.norm"),
]


def _rename_lama_layer(match: re.Match[str]) -> str:
    """Map an index of big-lama's flat `nn.Sequential` to a module path."""
    index = int(match[1])
    if index >= 34:
        return "branch.head.conv."
    if index >= 24:
        level, layer_index = divmod(index - 24, 3)
        return f"{BACKBONE_PREFIX}upsample.{level}.{layer_index}."
    if index >= 5:
        return f"{BACKBONE_PREFIX}blocks.{index - 5}."
    if index >= 2:
        return f"{BACKBONE_PREFIX}downsample.{index - 2}."
    return f"{BACKBONE_PREFIX}stem."


_LAMA_STREAMS = {"l": "local", "g": "global"}
LAMA: RenameRules = [
    (r"^model\.(\d+)\.", _rename_lama_layer),
    (r"convg2g\.conv1\.0", "convg2g.reduce.conv"),
    (r"convg2g\.conv1\.1", "convg2g.reduce.norm"),
    (r"convg2g\.conv2", "convg2g.expand"),
    (r"fu\.conv_layer", "spectral_conv.conv"),
    (r"fu\.bn", "spectral_conv.norm"),
    (r"ffc\.conv([lg])2([lg])", lambda match: f"{_LAMA_STREAMS[match[1]]}_to_{_LAMA_STREAMS[match[2]]}"),
    (r"bn_([lg])", lambda match: f"{_LAMA_STREAMS[match[1]]}_norm"),
]

RESTORMER: RenameRules = [
    (r"^patch_embed\.proj", "stem"),
    (r"^encoder_level(\d)", _format_zero_based("encoder.{}")),
    (r"^latent", "encoder.3"),
    (r"^decoder_level(\d)", _format_zero_based("decoder.{}")),
    (r"^down(\d)_\d\.body\.0", _format_zero_based("downsample.{}")),
    (r"^up\d_(\d)\.body\.0", _format_zero_based("upsample.{}")),
    (r"^reduce_chan_level(\d)", _format_zero_based("reduce.{}")),
    (r"^skip_conv", "stem_skip"),
    (r"norm1\.body", "attention_norm"),
    (r"norm2\.body", "feed_forward_norm"),
    (r"\.attn\.", ".attention."),
    (r"\.ffn\.", ".feed_forward."),
    (r"(qkv_)?dwconv", "depthwise"),
    (r"qkv|project_in", "expand"),
    (r"project_out", "project"),
    *_build_branch_rules("output"),
]

NAFNET: RenameRules = [
    (r"^intro", "stem"),
    (r"^(encoder|decoder)s", r"\1"),
    (r"^downs", "downsample"),
    (r"^middle_blks", "middle"),
    (r"^ups\.(\d)\.0", r"upsample.\1"),
    ("norm1", "spatial_norm"),
    ("conv1", "spatial_expand"),
    ("conv2", "spatial_depthwise"),
    (r"sca\.1", "attention"),
    ("conv3", "spatial_project"),
    ("beta", "spatial_scale"),
    ("norm2", "channel_norm"),
    ("conv4", "channel_expand"),
    ("conv5", "channel_project"),
    ("gamma", "channel_scale"),
    *_build_branch_rules("ending"),
]

MPRNET: RenameRules = [
    (r"^.*body\.1\.weight$", "prelu.weight"),  # one shared tensor, stored under many keys
    (r"CA\.conv_du", "gate"),
    (r"^shallow_feat(\d)", _format_zero_based("shallow.{}")),
    (r"^stage(\d)_encoder", _format_zero_based("encoders.{}")),
    (r"^stage(\d)_decoder", _format_zero_based("decoders.{}")),
    (r"^stage3_orsnet\.", ""),
    (r"(?:en|de)coder_level(\d)", _format_zero_based("levels.{}")),
    (r"down(\d)\d\.down\.1", _format_zero_based("downsample.{}")),
    (r"up\d(\d)\.up\.1", _format_zero_based("upsample.{}.0")),
    (r"skip_attn(\d)", _format_zero_based("skips.{}")),
    (r"(?:csff|conv)_enc(\d)", _format_zero_based("from_encoder.{}")),
    (r"(?:csff|conv)_dec(\d)", _format_zero_based("from_decoder.{}")),
    (r"^orb(\d)\.body", _format_zero_based("groups.{}")),
    (r"^up_(enc|dec)1\.up\.1", r"upsample_\1oded.1.0"),
    (r"^up_(enc|dec)2\.(\d)\.up\.1", lambda match: f"upsample_{match[1]}oded.2.{2 * int(match[2])}"),
    (r"^sam(\d)\d", _format_zero_based("attention.{}")),
    ("conv1", "value"),
    ("conv2", "to_image"),
    ("conv3", "gate"),
    (r"^concat(\d)\d", _format_zero_based("fuse.{}")),
    *_build_branch_rules("tail"),
]

DGUNET: RenameRules = [
    (r"^.*phit?_\d\.body\.1\.", "step_prelu."),
    (r"^basic\.shallow_feat2\.1\.body\.1\.", "middle_prelu."),
    (r"^shallow_feat\d\.1\.body\.1\.", "shallow_prelu."),
    (r"^basic\.concat12", "unused"),
    (r"^basic\.", ""),
    (r"CA\.conv_du", "gate"),
    (r"^phi_(\d)\.body", r"steps.\1.degrade"),
    (r"^phit_(\d)\.body", r"steps.\1.transpose"),
    (r"^r(\d)$", r"steps.\1.step_size"),
    (r"^shallow_feat(\d)", _format_zero_based("shallow.{}")),
    (r"^merge(\d)\d\.subnet", _format_zero_based("merges.{}.basis")),
    (r"^merge(\d)\d\.conv_block", _format_zero_based("merges.{}.fuse")),
    (r"^sam(\d)\d\.conv1", _format_zero_based("unets.{}.to_features")),
    (r"^sam(\d)\d\.conv2", _format_zero_based("unets.{}.to_image")),
    (r"^stage(\d)_", _format_zero_based("unets.{}.")),
    (r"encoder\.body\.(\d)\.downsample", r"downsample.\1"),
    (r"encoder\.body\.(\d)\.(csff_enc|csff_dec|phi|gamma)", r"fusions.\1.\2"),
    (r"decoder\.body\.(\d)\.up", r"upsample.\1"),
    (r"decoder\.skip_conv", "skips"),
    (r"coder\.body\.(\d)(\.conv_block)?", r"coder.\1"),
    (r"csff_(enc|dec)", r"from_\1oder"),
    (r"\.phi\.", ".scale."),
    ("gamma", "shift"),
    (r"conv_([12])", r"conv\1"),
    ("identity", "shortcut"),
    ("^concat67", "fuse"),
    *_build_branch_rules("tail"),
]

_ATTGAN_MIDDLE_LAYERS = ("conv4", "conv5", "conv6", "diconv1", "diconv2", "diconv3", "diconv4", "conv7", "conv8")
_ATTGAN_LAYERS = {
    "conv1": "encode_full.0",
    "conv2": "encode_half.0",
    "conv3": "encode_half.2",
    **{name: f"middle.{2 * index}" for index, name in enumerate(_ATTGAN_MIDDLE_LAYERS)},
    "deconv1": "upsample_half.0",
    "conv9": "decode_half.0",
    "deconv2": "upsample_full.0",
    "conv10": "decode_full.0",
    "outframe1": "to_quarter_image.0",
    "outframe2": "to_half_image.0",
    "det_conv0": "attention.stem",
    "det_conv_mask": "attention.to_attention",
}
ATTGAN: RenameRules = [
    (r"^(\w+)\.0", lambda match: _ATTGAN_LAYERS.get(match[1], match[0])),
    (r"^det_conv(\d)", _format_zero_based("attention.blocks.{}")),
    *_build_branch_rules(r"output\.0"),
]

CCN: RenameRules = [
    (r"^conv([12])\.conv2d", _format_zero_based("stem.{}.conv")),
    (r"^norm([12])\.norm", _format_zero_based("stem.{}.norm")),
    (r"^conv3\.conv2d", "reduce.conv"),
    (r"^norm3\.norm", "reduce.norm"),
    (r"preprocess0\.bn", "preprocess0.norm"),
    (r"preprocess1\.net\.1", "preprocess1.conv"),
    (r"preprocess1\.net\.2", "preprocess1.norm"),
    (r"_ops\.(\d)\.conv1", r"_ops.\1.conv"),
    (r"conv2d_([12])", r"conv\1.conv"),
    (r"bn_([12])", r"conv\1.norm"),
    ("_ops", "operations"),
    *_build_branch_rules(r"conv4\.conv2d"),
]
