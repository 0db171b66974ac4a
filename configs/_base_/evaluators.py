# The default metrics for validation and testing.
evaluators = [
    dict(type="PSNR"),
    dict(type="SSIM"),
    dict(type="PSNR", protocol="dprrn"),
    dict(type="SSIM", protocol="dprrn"),
    dict(type="ObstructedPSNR"),
    dict(type="MaskScores"),
]
