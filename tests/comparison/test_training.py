def test_search_selects_learning_rate_with_best_validation_metric(write_config, read_rows, photos, cli, tmp_path):
    cli("compare", write_config("one"), "--iters", 10, "--rates", 1e-9, 1e-2, 1e30, "--data", photos, "-o", tmp_path)
    row = read_rows(tmp_path)["one"]
    too_low, best, diverged = (trial["validation"] for trial in row["trials"])
    assert best > too_low
    assert diverged is None
    assert (row["training"]["learning_rate"], row["training"]["step"]) == (1e-2, 10)
