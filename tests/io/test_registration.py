import cv2
import numpy as np
import pytest
import skimage.data
import torch

from dpobs import DpobsError
from dpobs.io.registration import register_image, require_same_scene

WIDTH, HEIGHT = 320, 240


def load_photo(name):
    return cv2.resize(getattr(skimage.data, name)()[..., 1], (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) / 255


def compute_coordinates(height=HEIGHT, zoom=1, shift=(0, 0), distortion=0, width=WIDTH):
    """Return the (2, height, width) position in the views of every pixel of a color image."""
    centered = np.stack(np.meshgrid(np.arange(width) - (width - 1) / 2, np.arange(height) - (height - 1) / 2))
    squared_radius = (centered**2).sum(0) / ((width**2 + height**2) / 4)
    center = np.add(shift, ((WIDTH - 1) / 2, (HEIGHT - 1) / 2))
    return (centered * (1 + distortion * squared_radius) / zoom + center[:, None, None]).astype(np.float32)


def render_scene(photo, coordinates, mesh_period=None, mesh_shift=0):
    """Return the linear light at `coordinates`. The dark mesh covers two thirds of the frame."""
    x, y = coordinates
    scene = cv2.remap(photo.astype(np.float32), x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT).clip(0) ** 2.2
    if mesh_period is None:
        return scene
    wires = [np.cos(2 * np.pi * (x + mesh_shift + sign * y) / mesh_period) for sign in (1, -1)]
    return scene * (1 - 0.9 * np.clip(2 * np.maximum(*wires), 0, 1))


def render_views(rng, photo, mesh_period=None):
    """Return dark, linear, noisy and vignetted (1, H, W) views."""
    coordinates = compute_coordinates()
    vignetting = 1 - 0.5 * ((coordinates[0] - WIDTH / 2) ** 2 + (coordinates[1] - HEIGHT / 2) ** 2) / 200**2
    views = [0.2 * vignetting * render_scene(photo, coordinates, mesh_period, shift) for shift in (-1, 1)]
    return [torch.tensor(view + rng.normal(0, 0.001, view.shape)).float()[None] for view in views]


def render_image(photo, coordinates, mesh_period=None):
    """Return a tinted (3, H, W) image with an S-shaped tone curve."""
    linear = sum(render_scene(photo, coordinates, mesh_period, shift) for shift in (-1, 1)) / 2
    values = np.clip(1.2 * linear ** (1 / 2.2), 0, 1)
    return torch.tensor(values**2 * (3 - 2 * values)).float() * torch.tensor([1, 0.9, 0.6])[:, None, None]


@pytest.mark.parametrize("mesh_period", [None, 14])
@pytest.mark.parametrize(
    "geometry",
    [
        {"shift": (0.6, 0)},
        {"shift": (9.6, -7.2)},
        {"shift": (7, 7)},  # one period of the mesh
        {"zoom": 1.1},
        {"zoom": 0.9},
        {"distortion": 0.03},
        {"height": 180, "shift": (0, 25)},
        {"height": 180, "zoom": 1.1, "shift": (-9.6, 7.2), "distortion": -0.02},
    ],
    ids=str,
)
def test_known_transform_is_recovered(rng, geometry, mesh_period):
    photo = load_photo("coffee")
    expected = compute_coordinates(**geometry)
    registration = register_image(
        render_image(photo, expected, mesh_period), *render_views(rng, photo, mesh_period), ""
    )
    view_x, view_y = torch.from_numpy(compute_coordinates())[:, None]
    actual = torch.cat(registration.warp.apply(view_x, view_y)).numpy()
    error = np.hypot(*(actual - expected.clip(0, np.array([WIDTH - 1, HEIGHT - 1])[:, None, None])))
    assert registration.rotation_count == 0
    assert error.mean() < 0.25


@pytest.mark.parametrize("rotation_count", range(4))
@pytest.mark.parametrize(("width", "height"), [(320, 180), (180, 240)])
def test_rotation_of_a_crop_is_recovered(rng, rotation_count, width, height):
    photo = load_photo("coffee")
    image = render_image(photo, compute_coordinates(height, width=width)).rot90(-rotation_count, (1, 2))
    registration = register_image(image, *render_views(rng, photo), "")
    assert (registration.rotation_count, registration.warp.size) == (rotation_count, (width, height))


@pytest.mark.parametrize("mesh_period", [None, 14])
@pytest.mark.parametrize("is_uniform", [False, True])
def test_aligned_views_are_not_resampled(rng, is_uniform, mesh_period):
    photo = np.full((HEIGHT, WIDTH), 0.5) if is_uniform else load_photo("coffee")
    left, right = render_views(rng, photo, mesh_period)
    require_same_scene(left, right, "")
    registration = register_image(render_image(photo, compute_coordinates(), mesh_period), left, right, "")
    assert registration.rotation_count == 0
    assert registration.warp.apply(left, right)[0] is left


@pytest.mark.parametrize("mesh_period", [6, 20])
def test_mesh_before_a_uniform_scene_is_aligned_up_to_its_period(rng, mesh_period):
    photo = np.full((HEIGHT, WIDTH), 0.5)
    coordinates = compute_coordinates(zoom=1.08, shift=(4, 1))
    image = render_image(photo, coordinates, mesh_period)
    warp = register_image(image, *render_views(rng, photo, mesh_period), "").warp
    scene = torch.from_numpy(render_scene(photo, compute_coordinates(), mesh_period))[None]
    actual = warp.apply(scene, scene)[0][0].numpy()
    expected = render_scene(photo, coordinates, mesh_period)
    assert np.corrcoef(actual[20:-20, 20:-20].ravel(), expected[20:-20, 20:-20].ravel())[0, 1] > 0.9


@pytest.mark.parametrize("other_photo", [load_photo("chelsea"), np.full((HEIGHT, WIDTH), 0.5)], ids=["photo", "blank"])
def test_image_or_view_of_another_scene_is_rejected(rng, other_photo):
    left, right = render_views(rng, load_photo("coffee"))
    with pytest.raises(DpobsError, match=r"^a\.jpg: does not show the scene of the views"):
        register_image(render_image(other_photo, compute_coordinates()), left, right, "a.jpg")
    with pytest.raises(DpobsError, match=r"^l\.png and r\.png show different scenes"):
        require_same_scene(left, render_views(rng, other_photo)[1], "l.png and r.png")


@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 700), (23, 31), (24, 24), (37, 53), (500, 25)])
def test_noise_of_any_size_is_neither_rejected_nor_warped(height, width):
    left, right, image = torch.rand(3, 1, height, width)
    require_same_scene(left, right, "")
    registration = register_image(image, left, right, "")
    assert (registration.rotation_count, registration.warp.is_identity) == (0, True)
