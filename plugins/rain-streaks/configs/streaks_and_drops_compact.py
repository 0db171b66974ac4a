# Rain streaks behind a pane with raindrops. A sample has streaks, drops, or both.
_base_ = "rain_streaks_compact.py"

synthesis = dict(
    synthesizer=dict(
        _delete_=True,
        type="Stack",
        parts=[
            dict(type="RainStreaks", distance=(0.25, 0.5)),
            dict(type="Raindrops", distance=(0.08, 0.25), uneven=0.3),
        ],
        chances=(0.8, 0.8),
    )
)
