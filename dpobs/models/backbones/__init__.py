"""Backbones, one module per model family. `base.py` defines their interface."""

import dpobs.models.discriminators  # noqa: F401 (BACKBONES imports only this package, and holds the discriminators too)
from dpobs.models.backbones.attgan import AttentiveGenerator
from dpobs.models.backbones.base import Backbone, BackboneOutput
from dpobs.models.backbones.ccn import CCN
from dpobs.models.backbones.cost_volume import CostVolume
from dpobs.models.backbones.dgunet import DGUNet
from dpobs.models.backbones.ffc_unet import FFCUNet
from dpobs.models.backbones.lama import LaMaGenerator
from dpobs.models.backbones.mprnet import MPRNet
from dpobs.models.backbones.nafnet import NAFNet
from dpobs.models.backbones.plain_unet import PlainUNet
from dpobs.models.backbones.rdpd import RecurrentUNet
from dpobs.models.backbones.restormer import Restormer
from dpobs.models.backbones.timm_unet import TimmUNet
from dpobs.models.backbones.unet_resblock import UNetResBlock

__all__ = [
    "CCN",
    "AttentiveGenerator",
    "Backbone",
    "BackboneOutput",
    "CostVolume",
    "DGUNet",
    "FFCUNet",
    "LaMaGenerator",
    "MPRNet",
    "NAFNet",
    "PlainUNet",
    "RecurrentUNet",
    "Restormer",
    "TimmUNet",
    "UNetResBlock",
]
