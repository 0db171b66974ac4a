import json

import dpobs
from dpobs.inference.directory import DirectoryRestorer, RestoreSummary

# Written by dpobs 0.1.0 for the files and settings in the test below.
RECORD_NAME = "ac8d8342bbb2362d13f0a559.json"
IMAGE_SHA256 = "eb00bf0aba491c620ddf47bf68068be4cc52c39bf3b8b554e2c51ff74e5e915e"
MASK_SHA256 = "48bf9b4f142ab45cac6f33cf99415bca6ca8e07608a031237aa76560fec2204b"
RECORD = {
    "key": "6168de59e582b9f834961e26059f5168145291eb411015dfc60949287b533e71",
    "results": {"a.png": IMAGE_SHA256, "../masks/a_mask.png": MASK_SHA256},
    "written": {"a.png": [IMAGE_SHA256], "../masks/a_mask.png": [MASK_SHA256]},
}


def test_stored_record_marks_its_capture_as_up_to_date(tmp_path, monkeypatch):
    monkeypatch.setattr(dpobs, "__version__", "0.1.0")
    contents = {
        "in/a_left.png": "left",  # an up-to-date capture is hashed but never decoded
        "in/a_right.png": "right",
        "out/a.png": "restored",
        "masks/a_mask.png": "mask",
        f"out/.dpobs/{RECORD_NAME}": json.dumps(RECORD),
    }
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    restorer = DirectoryRestorer(
        dpobs.load(), ["weights", "fast"], tmp_path / "out", tmp_path / "masks", 0.5, {"swap": True}
    )
    assert restorer(tmp_path / "in", lambda completed, total: None) == RestoreSummary(skipped=["a"])
