# Every obstruction type, alone and stacked, with varied PSFs, and with negative samples that must stay unchanged.
# On this 800 px frame, the blur radius is 0.78 px divided by the distance in meters: 25 px at 3 cm, 2 px at 40 cm.
# The shortest distances therefore simulate the blur of larger frames.
_windshield_drops = dict(type="Raindrops", distance=(0.05, 0.25), scene_distance=(4, 10), tilt=(28, 55), tilted=0.8)
_window_drops = dict(
    type="Raindrops",
    distance=(0.04, 0.3),
    scene_distance=(2, 10),
    radius_mm=(0.6, 4.5),
    contact_angle=(25, 70),
    tilt=(35, 110),
    tilted=0.3,
    uneven=0.6,
    merged=0.3,
    running=0.15,
    highlights=0.5,
)


def _make_fence_config(distance, families, test_only_families=()):
    test_families = [*families, *test_only_families]
    return dict(type="Fence", distance=distance, roll=50, tint=0.2, families=families, test_families=test_families)


# A board wider than a crop is indistinguishable from a table edge, so only wire fences are rendered up close.
_wire_families = ["chain_link", "welded_mesh", "expanded_metal", "rope_net"]
_fence = _make_fence_config((0.08, 0.42), [*_wire_families, "bars"], test_only_families=["hexagonal_wire"])
_close_fence = _make_fence_config((0.03, 0.1), _wire_families, test_only_families=["hexagonal_wire"])
_boards = _make_fence_config((0.14, 0.45), ["bars", "pickets"], test_only_families=["lattice"])
_dirt = dict(type="Blotches", distance=(0.04, 0.3), opacity=(0.5, 1), threads=0.3)
_streaks = dict(
    type="Blotches",
    distance=(0.08, 0.45),
    size_mm=(0.5, 3),
    stretch=(10, 80),
    brightness=(0.2, 1.5),
    cover=(0.02, 0.2),
    opacity=(0.25, 0.9),
)
_stacked = dict(type="Stack", parts=[_window_drops, _fence, _dirt, _streaks], chances=(0.6, 0.5, 0.35, 0.35))

synthesis = dict(
    camera=dict(profile="pixel4", width=800),
    region=(640, 480),
    synthesizer=dict(
        type="OneOf",
        parts=[_windshield_drops, _window_drops, _fence, _close_fence, _boards, _dirt, _streaks, _stacked],
        weights=(32, 11, 24, 7, 5, 9, 5, 7),
    ),
    psf=dict(type="VariedPSF"),
    sensor=dict(
        exposure_stops=(-0.3, 1.5),
        disparity=(0, 0.5),
        behind_focus=0.2,
        before_focus=0.08,
        before_focus_if_clear=0.4,
        before_radius=(1, 6),
    ),
    # Large foreground objects that must be preserved, such as table edges and shoulders.
    scenery=dict(type="Blotches", distance=(0.06, 0.4), size_mm=(60, 250), cover=(0.3, 0.7), opacity=1, pattern=(0, 1)),
    with_scenery=(0.08, 0.7),
    blend="either",
    clear=0.16,
)
data = dict(
    colour=True,
    samples=dict(train=1960, val=45, test=136),
    generated=45,
    transforms=[
        dict(type="DualPixelFlip", vertical=0.2),
        dict(type="RandomTone"),
        dict(type="Grain"),
        dict(type="RandomChannels"),
        dict(type="AsSubject"),
    ],
)
