# The shipped Unveil, fine-tuned on its own obstructions and Cobweb.
_base_ = "{{$DPOBS_CONFIGS:}}/_base_/fine_tune.py"

custom_imports = dict(imports=["dpobs_cobweb"])  # not needed once the package is installed
synthesis = dict(synthesizer=dict(parts=[_base_.synthesis.synthesizer, dict(type="Cobweb")], weights=(3, 1)))
