# Raindrops as in the DPRRN paper: spherical caps on vertical glass, captured by a Pixel 4's green pixels.
synthesis = dict(
    camera=dict(profile="dprrn", width=800),
    region=(528, 396),
    synthesizer=dict(type="Raindrops", distance=(0.15, 0.25), scene_distance=10.0),
    # The authors treat the calibrated kernels as 28 px wide, and swap left and right for objects nearer than focus.
    psf=dict(type="Pixel4PSF", radius=14, near="swap"),
    # The blending of their code. The formula in the paper would apply the mask twice.
    blend="gamma",
    mask_rule="changed",
)
data = dict(colour=False, samples=dict(train=1960, val=64, test=492))
