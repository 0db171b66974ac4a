# A wider synthesis than everything.py, on the same 800 px frame: large apertures, thin wires, dense small drops, twigs,
# clipped highlights, night scenes, processed color images, and more subjects that are nearer than focus.
_base_ = "../unveil.py"

_windshield_drops, _window_drops, _fence, _close_fence, _boards, _dirt, _streaks, _stacked = (
    _base_.synthesis.synthesizer.parts
)
_small_drops = dict(_window_drops, distance=(0.06, 0.35), radius_mm=(0.4, 2), density=(0.25, 0.9), running=0.05)
_varied_fence = dict(_fence, density=(0.7, 1.8), scale=(0.7, 1.25), brightness=(0.15, 1.8))
# A fence at `scale` s blurs as through an aperture of 2.5 mm / s, so these two cover apertures of up to 18 mm, with
# blur radii of 4 to 13 px and of 13 to 31 px.
_thin_fence = dict(_varied_fence, distance=(0.06, 0.2), scale=(0.2, 0.8))
_large_aperture_fence = dict(_varied_fence, distance=(0.025, 0.06), scale=(0.14, 0.6))
_twigs = dict(
    type="Blotches",
    distance=(0.04, 0.3),
    size_mm=(1, 12),
    stretch=(4, 60),
    brightness=(0.01, 0.4),
    cover=(0.03, 0.2),
    opacity=1,
    threads=0.6,
)
_trunks = dict(_base_.synthesis.scenery, distance=(0.12, 0.4), size_mm=(50, 150), stretch=(4, 30), cover=(0.15, 0.5))

synthesis = dict(
    synthesizer=dict(
        parts=[
            _windshield_drops,
            _window_drops,
            _small_drops,
            _varied_fence,
            _close_fence,
            _thin_fence,
            _large_aperture_fence,
            _boards,
            _dirt,
            _streaks,
            _twigs,
            _stacked,
        ],
        weights=(25, 9, 6, 19, 3, 10, 6, 4, 7, 3, 3, 5),
    ),
    sensor=dict(
        behind_focus=0.25,
        before_focus=0.1,
        before_focus_if_clear=0.5,
        before_radius=(0.8, 9),
        clipped_highlights=0.2,
        night=0.05,
    ),
    scenery=dict(_delete_=True, type="OneOf", parts=[_base_.synthesis.scenery, _trunks], weights=(2, 1)),
    with_scenery=(0.12, 0.45),
    clear=0.18,
    varied=0.6,
)
data = dict(
    generated=120,
    generated_pages=160,
    transforms=[
        dict(type="DualPixelFlip", vertical=0.2),
        dict(type="RandomTone"),
        dict(type="Grain"),
        dict(type="RandomChannels"),
        dict(type="AsSubject", in_focus=0.03),
        dict(type="ImageMismatch"),
    ],
)
