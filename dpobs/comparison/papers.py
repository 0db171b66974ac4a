"""The tables of the DPRRN and Freq-DP Net papers, as lists of configs."""

from typing import NamedTuple


class PaperTable(NamedTuple):
    """One table of a paper.

    Attributes:
        models: Config names without the `_pixel4` or `_compact` suffix, in the paper's order.
        metrics: The metrics to show.
    """

    models: tuple[str, ...]
    metrics: tuple[str, ...]

    def list_configs(self, compact: bool) -> list[str]:
        """Return the names of the compact configs, or of the full-size ones."""
        suffix = "compact" if compact else "pixel4"
        return [f"{model}_{suffix}" for model in self.models]


MASK_METRICS = ("mask_f1", "mask_precision", "mask_recall")

TABLES = {
    "raindrop-removal": PaperTable(
        models=("attgan", "ccn", "mprnet", "restormer", "dgunet", "rdpd", "dprrn_no_detection", "dprrn"),
        metrics=("psnr_dprrn", "ssim_dprrn", "psnr"),
    ),
    "fence-segmentation": PaperTable(models=("rgb_unet", "dp_unet", "freq_dp_net"), metrics=MASK_METRICS),
    "fence-removal": PaperTable(
        models=("restormer_rgb_fence", "lama_rgb_fence", "restormer_dp_fence", "lama_dp_fence", "fence_pipeline"),
        metrics=("psnr", "ssim"),
    ),
    "fence-ablation": PaperTable(
        models=("freq_dp_net_no_cost_volume", "freq_dp_net_no_ffc", "dp_unet", "freq_dp_net_no_gate", "freq_dp_net"),
        metrics=MASK_METRICS,
    ),
}
