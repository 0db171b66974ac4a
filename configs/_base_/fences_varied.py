# Fences for the compact models: half the paper's resolution, plus clear and defocused scenes as negative samples.
synthesis = dict(
    camera=dict(profile="pixel4", width=1008),
    region=(512, 384),
    synthesizer=dict(type="Fence", distance=(0.1, 0.5)),
    sensor=dict(exposure_stops=(0, 1), behind_focus=0.3, behind_radius=(1, 6)),
    blend="freq_dp",
    clear=0.05,
)
data = dict(
    picture=True, samples=dict(train=1960, val=30, test=68), transforms=[dict(type="DualPixelFlip", vertical=0.5)]
)
