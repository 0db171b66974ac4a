from collections import OrderedDict

import pytest
import torch

from dpobs.assembly.config import merge_options
from dpobs.engine.optimizers import ConvMuon, WaitingRAdam, build_optimizer
from dpobs.engine.resume_state import flatten_optimizer_state


def test_waiting_radam_skips_five_steps_then_matches_torch_radam():
    actual = torch.zeros(3, requires_grad=True)
    reference = torch.zeros(3, requires_grad=True)
    optimizers = [WaitingRAdam([actual], lr=0.1), torch.optim.RAdam([reference], lr=0.1)]
    for step in range(1, 9):
        gradient = torch.randn(3)
        for parameter, optimizer in zip((actual, reference), optimizers, strict=True):
            parameter.data.zero_()  # the parameter then equals this step's update
            parameter.grad = gradient
            optimizer.step()
        expected = reference if step > 5 else torch.zeros(3)
        assert torch.equal(actual, expected)


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (16, 4, 1, 1)])
def test_conv_muon_matches_torch_muon_on_flattened_kernel(shape):
    kernel = torch.randn(shape, requires_grad=True)
    bias = torch.zeros(2, requires_grad=True)
    matrix = kernel.detach().flatten(1).clone().requires_grad_()
    conv_muon = ConvMuon([kernel, bias], lr=0.1, kernel_decay=0.1)
    torch_muon = torch.optim.Muon([matrix], lr=0.1, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        kernel.grad = torch.randn(shape)
        bias.grad = torch.ones(2)
        matrix.grad = kernel.grad.flatten(1).clone()
        conv_muon.step()
        torch_muon.step()
    torch.testing.assert_close(kernel.flatten(1), matrix, atol=5e-3, rtol=0)  # torch's Muon iterates in bfloat16
    assert bias.tolist() == pytest.approx([-0.3, -0.3])


def test_paramwise_config_scales_learning_rates():
    model = torch.nn.Sequential(OrderedDict(stem=torch.nn.Linear(1, 1, False), head=torch.nn.Linear(1, 1, False)))
    config = dict(optimizer=dict(type="SGD", lr=0.5), paramwise_cfg=dict(custom_keys=dict(stem=dict(lr_mult=0.1))))
    assert [group["lr"] for group in build_optimizer(model, config).optimizer.param_groups] == [0.05, 0.5]


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RAdam", "NAdam", "Adamax", "RMSprop", "Adagrad"])
def test_optimizer_type_alone_replaces_conv_muon_and_its_state_is_storable(name):
    base_config = {"optim_wrapper": dict(optimizer=dict(type="ConvMuon", lr=0.1, kernel_decay=0.05))}
    config = merge_options(base_config, {"optim_wrapper.optimizer.type": name}, None)
    model = torch.nn.Linear(1, 1)
    initial_bias = model.bias.item()
    optimizer = build_optimizer(
        model, config["optim_wrapper"] | {"constructor": "DefaultOptimWrapperConstructor"}
    ).optimizer
    model(torch.ones(1)).backward()
    optimizer.step()
    assert type(optimizer) is getattr(torch.optim, name)
    assert model.bias.item() < initial_bias
    assert all(isinstance(value, torch.Tensor) for value in flatten_optimizer_state(optimizer).values())
