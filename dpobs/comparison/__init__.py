"""Train and evaluate several models under one budget and protocol. `dpobs.apis.compare` is the entry point.

Frozen records flow in one direction:

    ComparisonEntry (entries.py) -> TrainedEntry (training.py) -> EntryResult (results.py)
        -> results.json (summary.py) -> tables and HTML (report/)

Each record is one training run. The summary merges the runs that differ only in their seed (seeds.py) into one row.
"""
