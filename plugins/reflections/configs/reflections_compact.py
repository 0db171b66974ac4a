# The compact DPRRN, trained and tested on Reflections.
_base_ = "{{$DPOBS_CONFIGS:}}/dprrn_compact.py"

custom_imports = dict(imports=["dpobs_reflections"])  # not needed once the package is installed
synthesis = dict(synthesizer=dict(_delete_=True, type="Reflections"))
stages = dict(remove=dict(losses=dict(exclusion=dict(type="ExclusionLoss", weight=20))))
evaluators = [*_base_.evaluators, dict(type="ReflectionLeft")]
