import re
import sys
from pathlib import Path

import pytest

import idiophone
from idiophone import InputError, systems
from idiophone.model.recipe import recipe_from

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8").partition("## Adding your own system")[2]
POINTS = """[idiophone.systems]
vowels = my_systems:Vowels
gmm = my_systems:Vowels
lost = no_such_module:Vowels
plain = pathlib:Path
twice = my_systems:Vowels
twice = my_systems:Gmm
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The manual's example, installed as a package of its own."""
    (info := tmp_path / "my_systems-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-systems\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(POINTS)
    (tmp_path / "my_systems.py").write_text(re.search(r"```py\n(.*?)```", PAGE, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "my_systems.py"
    systems._added_class.cache_clear()
    sys.modules.pop("my_systems", None)


def test_a_package_adds_a_kind_but_replaces_none(package):
    assert systems.system_class("vowels").__module__ == "my_systems"
    assert systems.system_class("gmm").__name__ == "Gmm"


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("vowls", "install the package that adds it, or choose from .*vowels"),
        ("lost", "cannot be loaded from no_such_module"),
        ("plain", "must be a subclass of System"),
        ("twice", "several packages"),
    ],
)
def test_a_kind_that_cannot_be_used_is_named(package, kind, cause):
    with pytest.raises(InputError, match=cause):
        recipe_from({"systems": {kind: {}}})


@pytest.mark.slow
def test_an_experiment_runs_an_added_system_and_again_once_its_code_changes(package, corpus, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text(
        f'n_resamples = 20\n[data]\nevaluation = "{corpus.as_posix()}"\n[fusion]\nn_splits = 2\n'
        '[systems.vowels]\nscoring = "paper"\nn_components = 4'
    )
    first = idiophone.experiment(recipe, tmp_path / "out")
    scores, targets = first.results["all"]["vowels"].scores, first.lists["all"].targets
    assert scores[targets].mean() > scores[~targets].mean()
    package.write_text(package.read_text().replace("AEIOU", "AEIOUMN"))
    systems._added_class.cache_clear()
    del sys.modules["my_systems"]
    assert (idiophone.experiment(recipe, tmp_path / "out").results["all"]["vowels"].scores != scores).any()
