# Raindrops for the compact models. Wide parameter ranges substitute for real rain data, and clear or defocused
# scenes serve as negative samples.
synthesis = dict(
    camera=dict(profile="pixel4", width=800),
    region=(528, 396),
    synthesizer=dict(
        type="Raindrops",
        distance=(0.05, 0.25),
        scene_distance=(4, 10),
        radius_mm=(1.0, 6.0),
        tilt=(30, 55),
        tilted=0.6,
        uneven=0.3,
        merged=0.15,
        running=0.1,
        highlights=0.2,
    ),
    sensor=dict(exposure_stops=(0, 1), behind_focus=0.3),
    blend="either",
    clear=0.1,
)
data = dict(
    colour=False,
    samples=dict(train=1960, val=15, test=68),
    transforms=[dict(type="DualPixelFlip"), dict(type="RandomTone")],
)
