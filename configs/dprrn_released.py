# DPRRN as in the authors' released code, where that differs from the paper.
_base_ = "dprrn_pixel4.py"

model = dict(
    channels=3,  # the green channel, repeated
    own_view_first=True,
    fusion_inputs=("restored_initial", "restored_left", "restored_right", "mask"),
)
synthesis = dict(synthesizer=dict(distance=(0.05, 0.25), scene_distance=(4, 8), tilt=(30, 45), tilted=1.0))
stages = dict(
    detect=dict(batch_size=16, crop=(528, 120)),
    remove=dict(losses=dict(initial=dict(type="SSIMLoss", prediction="restored_initial", target="clean"))),
)
optim_wrapper = dict(optimizer=dict(type="WaitingRAdam"), clip_grad=dict(max_norm=5))
