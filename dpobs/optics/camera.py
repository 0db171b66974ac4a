"""The thin-lens camera model, camera profiles, and crop windows.

There are three coordinate systems, all with x to the right and y down: pixel coordinates in the frame, rays (x, y, 1),
and field coordinates, which span [-1, 1] over the frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.structures import Size
from dpobs.utils.validation import build_from_config, validate_choice


@dataclass(frozen=True)
class Camera:
    """A thin-lens camera. The coordinate conversions accept scalars, arrays and tensors.

    Args:
        focal_length_mm: The focal length of the lens.
        f_number: The focal length divided by the aperture diameter.
        sensor_width_mm: The physical width of the sensor.
        width: The frame width in pixels, which spans the whole sensor.
        aspect: The frame width divided by its height.
        focus_distance: The distance to the focal plane in meters.
        focal_ratio: A calibrated focal length in frame widths, used for projection. Defaults to
            `focal_length_mm / sensor_width_mm`.
        centre_offset: The (x, y) offset of the principal point from the frame center, in frame widths.

    Raises:
        DpobsError: If a size is not positive, or `focus_distance` does not exceed the focal length.
    """

    focal_length_mm: float
    f_number: float
    sensor_width_mm: float
    width: int
    aspect: float = 4 / 3
    focus_distance: float = 10.0
    focal_ratio: float | None = None
    centre_offset: tuple[float, float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        for name in ("focal_length_mm", "f_number", "sensor_width_mm", "width", "aspect"):
            if getattr(self, name) <= 0:
                raise DpobsError(f"camera {name}={getattr(self, name)} must be positive")
        if self.focus_distance * 1000 <= self.focal_length_mm:
            raise DpobsError(
                f"camera focus_distance={self.focus_distance} m must exceed focal_length_mm={self.focal_length_mm}"
            )

    @property
    def size(self) -> Size:
        """The frame size in pixels."""
        return Size(self.width, round(self.width / self.aspect))

    @property
    def focal_pixels(self) -> float:
        """The focal length in pixels."""
        return self.width * (self.focal_ratio or self.focal_length_mm / self.sensor_width_mm)

    @property
    def principal_point(self) -> tuple[float, float]:
        """The principal point's (x, y) in pixels."""
        offset_x, offset_y = self.centre_offset
        return (0.5 + offset_x) * self.width, self.size.height / 2 + offset_y * self.width

    def to_ray(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Convert pixel coordinates to the x and y of the ray (x, y, 1)."""
        center_x, center_y = self.principal_point
        return (x - center_x) / self.focal_pixels, (y - center_y) / self.focal_pixels

    def to_pixel(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Convert the ray (x, y, 1) to pixel coordinates. This is the inverse of `to_ray`."""
        center_x, center_y = self.principal_point
        return x * self.focal_pixels + center_x, y * self.focal_pixels + center_y

    def to_field(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Convert pixel coordinates to field coordinates: -1 at the left and top edges, 1 at the right and bottom."""
        return (2 * x + 1) / self.width - 1, (2 * y + 1) / self.size.height - 1


PROFILES: dict[str, dict[str, Any]] = {
    "pixel4": dict(
        focal_length_mm=4.38,
        f_number=1.73,
        sensor_width_mm=5.64,
        width=2016,
        focal_ratio=1621.3 / 2016,
        centre_offset=(12.3 / 2016, -10.7 / 2016),
    ),
    # A full-frame body at DPDD's frame size. The lens parameters are typical values, not measurements.
    "canon": dict(focal_length_mm=35.0, f_number=8.0, sensor_width_mm=36.0, width=1680, aspect=3 / 2),
    "custom": {},
}
# The Pixel 4 with the lens parameters that the DPRRN authors state.
PROFILES["dprrn"] = PROFILES["pixel4"] | dict(focal_length_mm=4.4057, f_number=1.7)


def build_camera(profile: str = "custom", **overrides: Any) -> Camera:
    """Build a camera from a profile.

    Args:
        profile: A key of `PROFILES`.
        overrides: `Camera` fields that replace the profile's.

    Raises:
        DpobsError: If the profile is unknown, or a field is unknown, missing or invalid.
    """
    defaults = PROFILES[validate_choice("camera profile", profile, PROFILES)]
    return build_from_config(Camera, defaults | overrides)


def compute_blur_radius(camera: Camera, distance: Tensor) -> Tensor:
    """Return the signed circle-of-confusion radius in pixels, negative for points nearer than the focus distance.

    Args:
        distance: Distance from the lens in meters, any shape.
    """
    aperture_mm = camera.focal_length_mm / camera.f_number
    magnification = camera.focal_length_mm / (1000 * camera.focus_distance - camera.focal_length_mm)
    radius_at_infinity = aperture_mm / 2 * magnification * camera.width / camera.sensor_width_mm
    return radius_at_infinity * (1 - camera.focus_distance / distance)


class Window(NamedTuple):
    """A crop rectangle in frame pixels, with (x, y) at its top left. It may extend beyond the frame."""

    x: int
    y: int
    width: int
    height: int

    def pad(self, margin: int) -> Window:
        """Return this window enlarged by `margin` pixels on each side."""
        return Window(self.x - margin, self.y - margin, self.width + 2 * margin, self.height + 2 * margin)


@dataclass(frozen=True)
class Windows:
    """A batch of equally sized crop windows.

    Args:
        camera: The camera whose frame is cropped.
        origins: (B, 2) x and y of the top left pixels in the frame.
        size: The size of every crop.
        lens_indices: The `PSFBank.lens` index of each crop. If empty, all crops use lens 0.
    """

    camera: Camera
    origins: Tensor
    size: Size
    lens_indices: Sequence[int] = ()

    @classmethod
    def from_windows(
        cls,
        camera: Camera,
        windows: Sequence[Window],
        device: torch.device | str = "cpu",
        lens_indices: Sequence[int] = (),
    ) -> Windows:
        """Batch equally sized `windows` on `device`."""
        origins = torch.tensor([(window.x, window.y) for window in windows], dtype=torch.float32, device=device)
        return cls(camera, origins, Size(windows[0].width, windows[0].height), lens_indices)

    def select(self, indices: Sequence[int]) -> Windows:
        """Return the crops at the batch `indices`."""
        lens_indices = [self.lens_indices[index] for index in indices] if self.lens_indices else []
        return Windows(self.camera, self.origins[list(indices)], self.size, lens_indices)

    def to_frame(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Convert the crop coordinates `x` (X,) and `y` (Y,) to frame pixel coordinates (B, 1, X) and (B, Y, 1)."""
        return self.origins[:, 0, None, None] + x, self.origins[:, 1, None, None] + y[:, None]

    def rays(self) -> tuple[Tensor, Tensor]:
        """Return the ray (x, y, 1) of every pixel, as x (B, 1, W) and y (B, H, 1)."""
        x = torch.arange(self.size.width, device=self.origins.device)
        y = torch.arange(self.size.height, device=self.origins.device)
        return self.camera.to_ray(*self.to_frame(x, y))
