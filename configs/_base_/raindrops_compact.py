# The settings that the compact raindrop baselines share with dprrn_compact. A baseline adds its model and losses.
_base_ = ["raindrops_varied.py", "compact.py", "evaluators.py"]

stages = dict(restore=dict(epochs=15, batch_size=4, crop=(96, 96), schedule=dict(type="CosineDecay")))

# Most pixels are clear, so with L1-like losses alone a short run converges to the identity. This loss prevents that.
psnr = dict(type="PSNRLoss", prediction="restored", target="clean", floor=3e-4)
