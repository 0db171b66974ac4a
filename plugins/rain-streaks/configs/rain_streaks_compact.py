# The compact DPRRN, trained and tested on RainStreaks.
_base_ = "{{$DPOBS_CONFIGS:}}/dprrn_compact.py"

custom_imports = dict(imports=["dpobs_rain_streaks"])  # not needed once the package is installed
synthesis = dict(synthesizer=dict(_delete_=True, type="RainStreaks"))
