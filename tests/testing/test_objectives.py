import pytest

from dpobs.evaluation import Evaluator
from dpobs.models.losses import Loss
from dpobs.registry import EVALUATORS, LOSSES
from dpobs.testing import check_evaluator, check_loss


class StubLoss(Loss):
    """A squared error, with the contract violation that `violation` names."""

    def __init__(self, violation):
        super().__init__("restored", "clean")
        self.violation = violation

    def compare(self, prediction, target):
        error = (prediction - target).square()
        return {
            "unreduced": error,
            "detached": error.mean().detach(),
            "rounded": error.round().mean(),
            "root": error.mean().sqrt(),
            "negated": -error.mean(),
        }[self.violation]


class StubEvaluator(Evaluator):
    """An absolute error, with the contract violation that `violation` names."""

    def __init__(self, violation):
        self.violation = violation
        self.lower_is_better = violation != "wrong_direction"
        self.call_count = 0

    def __call__(self, prediction, sample):
        self.call_count += 1
        error = (prediction["restored"] - sample["clean"]).abs().mean().item()
        match self.violation:
            case "stateful":
                error += self.call_count / 1000
            case "in_place":
                prediction["restored"].mul_(255)
            case "requires_mask":
                error *= sample["mask"].mean().item()
            case "not_finite":
                error = float("nan")
        return {"error": error}


@pytest.mark.parametrize("name", ["L1Loss", "CharbonnierLoss", "PSNRLoss", "SSIMLoss", "SobelLoss"])
def test_built_in_loss_passes_check(name):
    check_loss(dict(type=name, prediction="restored", target="clean"))


def test_mask_loss_passes_check():
    check_loss(dict(type="BCELoss", prediction="mask_logit", target="mask"))


@pytest.mark.parametrize(
    ("violation", "message"),
    [
        ("unreduced", "reduce it with a mean"),
        ("detached", "has no gradient"),
        ("rounded", "gradient is zero"),
        ("root", "equals the target: the gradient is not finite"),
        ("negated", "check its sign"),
    ],
)
def test_loss_violation_is_reported(register, violation, message):
    with pytest.raises(AssertionError, match=message):
        check_loss(register(LOSSES, StubLoss) | dict(violation=violation))


@pytest.mark.parametrize("name", ["PSNR", "SSIM", "ObstructedPSNR", "MaskScores", "PooledIoU"])
def test_built_in_evaluator_passes_check(name):
    check_evaluator(dict(type=name))


@pytest.mark.parametrize(
    ("violation", "message"),
    [
        ("wrong_direction", "set lower_is_better=True"),
        ("stateful", "depends on earlier calls"),
        ("in_place", "modifies its inputs"),
        ("requires_mask", "reads 'mask'"),
        ("not_finite", "error is nan"),
    ],
)
def test_evaluator_violation_is_reported(register, violation, message):
    with pytest.raises(AssertionError, match=message):
        check_evaluator(register(EVALUATORS, StubEvaluator) | dict(violation=violation))
