import torch

from dpobs.datasets.derived_masks import add_missing_masks, derive_mask


def make_obstructed_image(difference):
    clean = torch.full((1, 64, 64), 100 / 255)
    mask = torch.zeros_like(clean)
    mask[:, 10:40, 20:50] = 1
    return clean + difference * mask, clean, mask


def test_one_level_counts_if_the_images_are_otherwise_identical():
    obstructed, clean, expected = make_obstructed_image(1 / 255)
    assert torch.equal(derive_mask(obstructed, clean), expected)


def test_sensor_noise_is_not_an_obstruction():
    obstructed, clean, expected = make_obstructed_image(0.1)
    actual = derive_mask(obstructed + 0.01 * torch.randn_like(clean), clean + 0.01 * torch.randn_like(clean))
    assert actual[expected > 0].all()
    assert actual.sum() <= 34 * 34  # the 5×5 window dilates the square by at most 2 pixels


def test_each_view_gets_its_own_mask_and_stored_masks_are_kept():
    obstructed, clean, mask = make_obstructed_image(0.1)
    sample = {"left": obstructed, "right": clean, "image": obstructed, "clean": clean}
    derived = add_missing_masks(sample | {"clean_left": clean, "clean_right": clean})
    assert [int(derived[key].sum()) for key in ("mask_left", "mask_right", "mask")] == [900, 0, 900]
    assert torch.equal(add_missing_masks(sample | {"mask": 1 - mask})["mask_left"], 1 - mask)
