"""The JSON options of the page's requests. `read_capture` and `Restorer` validate the values that they take."""

from typing import Annotated

from pydantic import BaseModel, Field

_Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]


class _Schema(BaseModel, extra="forbid"):
    pass


class DecodeOptions(_Schema):
    """Keyword arguments of `read_capture`."""

    camera: str | None = None
    transfer: str | None = None
    axis: str | None = None
    swap: bool = False
    metadata: str | None = None


class Stroke(_Schema):
    """A brush stroke: a polyline of (x, y) `points` with round ends, in pixels of the upright image."""

    points: list[tuple[_Coordinate, _Coordinate]] = Field(min_length=1)
    width: float = Field(gt=0, le=32767)  # OpenCV's maximum line thickness


class RestoreOptions(_Schema):
    """The arguments of `Actions.restore`, except for the files."""

    model: str
    decoding: DecodeOptions = DecodeOptions()
    strength: float = 1
    strokes: list[Stroke] = []


class SampleOptions(_Schema):
    """Selects a key of `SAMPLE_PRESETS`."""

    name: str


class RenderOptions(_Schema):
    """The arguments of `render_obstruction`. The page's sliders take their ranges and defaults from these fields."""

    obstruction: str = "Raindrops"
    distance: float = Field(default=0.17, ge=0.04, le=0.5)
    density: float = Field(default=1, ge=0.2, le=3)
    seed: int = Field(default=0, ge=0, le=99)
