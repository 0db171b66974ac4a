"""Listing zoo models and registered components through `dpobs.apis`."""

from dpobs import apis, zoo


def test_model_availability_depends_on_local_weights_and_url(monkeypatch):
    monkeypatch.setattr(zoo, "find_local_weights", lambda name, entry: name == "unveil")
    availability = {model.name: model.availability for model in apis.list_models()}
    assert [availability[name] for name in ("unveil", "big_lama", "ccn_15m")] == ["cached", "download", "mirror"]


def test_components_are_sorted_and_have_a_source_and_a_one_line_summary():
    synthesizers = apis.list_components()["synthesizer"]
    names = [component.name for component in synthesizers]
    assert names == sorted(names)
    fence = synthesizers[names.index("Fence")]
    assert fence.source.kind == "built-in"
    assert len(fence.summary.splitlines()) == 1
