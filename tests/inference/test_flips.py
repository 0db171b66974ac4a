import torch

from dpobs.inference.flips import average_flips


def test_every_flip_preserves_the_sign_of_the_disparity():
    ramp = torch.arange(8.0).expand(1, 4, 8)
    disparities = []

    def predict(inputs):
        gradient = inputs["left"].diff(dim=2).mean()
        disparities.append(float((inputs["right"] - inputs["left"]).mean() / gradient))
        return {"residual": inputs["image"]}

    image = torch.rand(3, 4, 8)
    outputs = average_flips(predict, {"left": ramp, "right": ramp + 2, "image": image})
    assert disparities == [2, 2, 2, 2]
    torch.testing.assert_close(outputs["residual"], image)


def test_response_to_one_corner_is_spread_over_four():
    corner = torch.tensor([[[1.0, 0.0], [0.0, 0.0]]])
    outputs = average_flips(lambda inputs: {"mask": corner, "hole": corner}, {"image": corner})
    assert outputs["mask"].flatten().tolist() == [0.25] * 4
    assert outputs["hole"].flatten().tolist() == [1] * 4
