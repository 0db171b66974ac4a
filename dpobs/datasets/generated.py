"""Procedural scenes."""

import string

import cv2
import numpy as np

from dpobs.structures import Size

_SCENE_SIZE = Size(800, 600)


def generate_dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Generate a dead leaves image: occluding shapes of all sizes, whose edges have natural image statistics.

    Returns:
        (600, 800, 3) uint8 pixels.
    """
    palette = rng.uniform(20, 235, (8, 1)) + rng.normal(0, 25, (8, 3))
    canvas = np.empty((_SCENE_SIZE.height, _SCENE_SIZE.width, 3), np.uint8)
    canvas[:] = palette[0].clip(0, 255)
    dominant_angle = rng.uniform(0, 180)
    shape_count = rng.integers(300, 2500)
    radii = rng.uniform(1 / 250, 1 / 3, shape_count) ** -1
    for radius in np.sort(radii)[::-1]:
        base_color = palette[rng.integers(len(palette))]
        color = (base_color + rng.normal(0, 15)).clip(0, 255).tolist()
        angle = dominant_angle + rng.choice([0, 90, rng.uniform(0, 180)])
        center = rng.uniform(0, _SCENE_SIZE).tolist()
        aspect_ratio = rng.uniform(0.1, 1)
        box = (center, (3 * radius, 3 * radius * aspect_ratio), angle)
        if rng.random() < 0.5:
            cv2.ellipse(canvas, box, color, -1, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(canvas, cv2.boxPoints(box).astype(np.int32), color, cv2.LINE_AA)

    log_shading = np.zeros(canvas.shape[:2], np.float32)
    for grid_size in (4, 16, 64, 256):
        noise_std = rng.uniform(0, 0.25) / grid_size**0.3
        noise = rng.normal(0, noise_std, (grid_size, grid_size)).astype(np.float32)
        log_shading += cv2.resize(noise, _SCENE_SIZE, interpolation=cv2.INTER_CUBIC)
    return _apply_shading(canvas, log_shading)


def generate_man_made_scene(rng: np.random.Generator) -> np.ndarray:
    """Generate panels of lines, grids and text, sharp or blurred, over dead leaves.

    These patterns are hard negatives: they resemble wire fences and are rare in photos.

    Returns:
        (600, 800, 3) uint8 pixels.
    """
    canvas = generate_dead_leaves(rng).astype(np.float32)
    y, x = np.mgrid[: _SCENE_SIZE.height, : _SCENE_SIZE.width].astype(np.float32)
    panel_count = rng.integers(6, 25)
    for half_height in np.sort(rng.uniform(30, 250, panel_count))[::-1]:
        _draw_panel(canvas, x, y, half_height, rng)
    return _blur_and_shade(canvas, rng)


def generate_page(rng: np.random.Generator) -> np.ndarray:
    """Generate text and isolated, mostly horizontal lines on a plain background.

    These are hard negatives: a horizontal line has no disparity, so only its context separates it from a wire.

    Returns:
        (600, 800, 3) uint8 pixels.
    """
    light, dark = rng.uniform(130, 245), rng.uniform(5, 110)
    levels = np.array([light, dark] if rng.random() < 0.75 else [dark, light])
    background, ink = (levels[:, None] + rng.normal(0, rng.uniform(0, 25), (2, 3))).clip(0, 255)
    page = np.full((_SCENE_SIZE.height, _SCENE_SIZE.width, 3), background, np.uint8)
    characters = list(string.ascii_letters + string.digits + " " * 14)
    text_probability, line_probability = rng.uniform(0.1, 0.9), rng.uniform(0.15, 0.6)
    slope = rng.normal(0, 0.03)
    baseline_y = 0
    while baseline_y < _SCENE_SIZE.height:
        font_scale = 0.35 * 8 ** rng.random() ** 1.5
        baseline_y += int(font_scale * rng.uniform(35, 90))
        if rng.random() < text_probability:
            text = "".join(rng.choice(characters, rng.integers(4, 90)))
            font, thickness = int(rng.integers(5)), int(1 + 2.5 * font_scale * rng.random())
            origin = (int(rng.integers(200)), baseline_y)
            cv2.putText(page, text, origin, font, font_scale, ink.tolist(), thickness, cv2.LINE_AA)
        if rng.random() < line_probability:
            ends_x = np.sort(rng.integers(-400, _SCENE_SIZE.width + 400, 2)).tolist()
            start, end = ((x, baseline_y + 8 + int(slope * x)) for x in ends_x)
            cv2.line(page, start, end, ink.tolist(), int(12 ** rng.random()), cv2.LINE_AA)
    return _blur_and_shade(page.astype(np.float32), rng)


def _blur_and_shade(canvas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    log_shading = cv2.resize(rng.normal(0, 0.15, (5, 5)), _SCENE_SIZE, interpolation=cv2.INTER_CUBIC)
    blur_sigma = 0.4 * 4 ** rng.random() ** 2
    return _apply_shading(cv2.GaussianBlur(canvas, (0, 0), blur_sigma), log_shading)


def _draw_panel(canvas: np.ndarray, x: np.ndarray, y: np.ndarray, half_height: float, rng: np.random.Generator) -> None:
    """Draw a rotated, patterned rectangle onto `canvas` in place. `x` and `y` are (H, W) pixel coordinates."""
    is_upright = rng.random() < 0.6
    angle = rng.normal(0, 0.04) if is_upright else rng.uniform(0, np.pi)
    center_x, center_y = rng.uniform(0, _SCENE_SIZE).tolist()
    cos = float(np.cos(angle))
    sin = float(np.sin(angle))
    panel_x = (x - center_x) * cos + (y - center_y) * sin
    panel_y = (y - center_y) * cos - (x - center_x) * sin
    half_width = half_height * rng.uniform(0.7, 2)
    edge_distance = np.minimum(half_width - abs(panel_x), half_height - abs(panel_y))
    coverage = (edge_distance + 0.5).clip(0, 1)

    pattern = _generate_pattern(panel_x, panel_y, rng)
    background, foreground = rng.uniform(10, 245, (2, 1)) + rng.normal(0, rng.uniform(0, 35), (2, 3))
    background_opacity = rng.choice([0, 0.9, 1, 1])
    inside = coverage > 0
    panel = canvas[inside] + (background - canvas[inside]) * background_opacity
    panel += (foreground - panel) * pattern[inside, None]
    canvas[inside] += (panel - canvas[inside]) * coverage[inside, None]


def _generate_pattern(panel_x: np.ndarray, panel_y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the (H, W) coverage in [0, 1] of blurred lines along one or both panel axes, or else of text."""
    pattern: np.ndarray = np.zeros_like(panel_x)
    for coordinate, probability in ((panel_y, 0.7), (panel_x, 0.35)):
        if rng.random() < probability:
            pitch = 5 * 25 ** rng.random()
            line_half_width = 0.4 * (pitch / 1.6) ** rng.random()
            line_distance = abs(coordinate % pitch - pitch / 2)
            pattern = np.maximum(pattern, (line_half_width + 0.5 - line_distance).clip(0, 1))
    if not pattern.any():
        pattern = _generate_text(rng)
    blur_sigma = 0.3 * 8 ** rng.random() ** 2
    return cv2.GaussianBlur(pattern.astype(np.float32), (0, 0), blur_sigma)


def _generate_text(rng: np.random.Generator) -> np.ndarray:
    page = np.zeros((_SCENE_SIZE.height, _SCENE_SIZE.width), np.uint8)
    font_scale = 0.4 * 6 ** rng.random()
    thickness = int(1 + 1.5 * font_scale)
    line_spacing = int(font_scale * rng.uniform(35, 90))
    characters = list(string.ascii_letters + " " * 12)
    for baseline_y in range(0, _SCENE_SIZE.height, line_spacing):
        line = "".join(rng.choice(characters, 120))
        cv2.putText(page, line, (0, baseline_y), cv2.FONT_HERSHEY_SIMPLEX, font_scale, (255,), thickness, cv2.LINE_AA)
    return page / 255


def _apply_shading(pixels: np.ndarray, log_shading: np.ndarray) -> np.ndarray:
    return (pixels * np.exp(log_shading)[..., None]).clip(0, 255).astype(np.uint8)
