"""The argument types that several commands share."""

import pytest

from dpobs.cli.options import parse_config_option


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=my dir/x,y.png", "my dir/x,y.png"),
        ("a=001", "001"),
        ("a=1e-4", 1e-4),
        ("a=(96, 64)", (96, 64)),
        ("a=None", None),
        ("a=b=c", "b=c"),
    ],
)
def test_config_option_value_is_a_literal_or_the_unmodified_string(text, expected):
    assert parse_config_option(text) == ("a", expected)
