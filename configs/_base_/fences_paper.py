# Fences as in the Freq-DP Net paper: 10 to 50 cm from a Pixel 4 focused at infinity, blended by its Algorithm 1.
synthesis = dict(
    camera=dict(profile="pixel4", focus_distance=1e6),
    synthesizer=dict(type="Fence", distance=(0.1, 0.5)),
    blend="freq_dp",
)
data = dict(picture=True, samples=dict(train=13700, val=16, test=100))
