import pytest

from dpobs.io.sample_files import make_sample_names, validate_sample_csv_path, write_sample_csv


@pytest.mark.parametrize(
    ("scenes", "expected"),
    [
        (["a", "b/c"], ["a", "b/c"]),
        (["a", "b", "A"], ["a_0", "b", "A_1"]),
        (["a", "a", "a_0"], ["a_1", "a_2", "a_0"]),
        (["../a", "/b", "", "C:\\d", "<page 1>"], ["_/a", "b", "_", "C__d", "_page 1_"]),
        (["é" * 300], ["é" * 100]),
    ],
)
def test_sample_names_are_unique_relative_paths(scenes, expected):
    assert make_sample_names(scenes) == expected


def test_csv_has_empty_cells_for_missing_metrics_and_may_be_rewritten(tmp_path):
    path = tmp_path / "metrics.csv"
    samples = [
        {"scene": "a,b", "metrics": {"psnr": -1.25}, "input": {}},
        {"scene": "@c", "metrics": {"psnr": 2.0}, "input": {"psnr": 1.0}},
    ]
    write_sample_csv(path, samples)
    expected = ["index,scene,name,psnr,input/psnr", '0,"a,b","a,b",-1.25,', "1,'@c,'@c,2.0,1.0"]
    assert path.read_text().splitlines() == expected
    validate_sample_csv_path(path)
