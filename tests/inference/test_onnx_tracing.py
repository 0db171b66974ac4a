"""Operations that the exporter mistranslates or cannot trace, in one small graph."""

from functools import partial

import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from dpobs.inference.analysis_grid import blur_gaussian, compute_window_mean, downsample_to_grid
from dpobs.inference.onnx_graph import GraphBuilder
from dpobs.inference.onnx_tracing import trace_function
from dpobs.inference.traceable_filters import trace_pooling


@torch.no_grad()
def test_traced_operations_match_eager_ones():
    conv = torch.nn.Conv3d(1, 3, 1, bias=False)

    def compute_outputs(sample):
        image = sample["image"]
        pool = trace_pooling if torch.compiler.is_exporting() else F.adaptive_avg_pool2d
        return {
            "unchanged": image,
            "epsilon": 1e-9 / (image.floor() + 1e-9),
            "conv_without_bias": conv(image[None, None]).sum(2)[0],
            "gaussian": blur_gaussian(image, 2.5),
            "window": compute_window_mean(image, 61),
            "area": downsample_to_grid(image),
            "adaptive": pool(image, (4, 7)),
        }

    function = trace_function(compute_outputs, {"image": (2, 41, 53)}, conv)
    builder = GraphBuilder()
    model = builder.build_model({"image": 2}, partial(builder.add_scan, body=partial(builder.call_function, function)))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for size in ((1, 3), (30, 64), (150, 77)):
        image = torch.rand(2, *size)
        outputs = session.run(None, {"image": image[None].numpy()})
        for (name, expected), actual in zip(compute_outputs({"image": image}).items(), outputs, strict=True):
            assert actual[0] == pytest.approx(expected.numpy(), abs=1e-5), (name, size)
