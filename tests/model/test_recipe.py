import pytest

from idiophone import InputError
from idiophone.model.recipe import read_recipe


def test_one_system_needs_no_list():
    assert list(read_recipe(systems="gmm").systems) == ["gmm"]


def test_a_windows_path_gets_a_hint(tmp_path):
    (tmp_path / "recipe.toml").write_text(r'folder = "C:\Users\ann"')
    with pytest.raises(InputError, match=r"not valid TOML.*forward slashes"):
        read_recipe(tmp_path / "recipe.toml")
