import pytest

from dpobs import DpobsError
from dpobs.utils.validation import build_from_config


def create_layer(width: int = 1):
    return width


@pytest.mark.parametrize(("argument", "has_hint"), [("widht", False), ("encoder", True)])
def test_delete_hint_is_given_only_for_argument_that_is_not_a_typo(argument, has_hint):
    with pytest.raises(DpobsError, match=f"unknown create_layer argument '{argument}'") as error:
        build_from_config(create_layer, {argument: 2})
    assert ("_delete_=True" in str(error.value)) == has_hint
