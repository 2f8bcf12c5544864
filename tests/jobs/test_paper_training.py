import numpy as np
import pytest

import idiophone
from idiophone.formats.trials import read_scored_trials
from idiophone.measures.detection import measure

KINDS = ("phone-single-stage", "phone-two-stage", "nearest-token", "phone-hmm", "sequential-svm")
RECIPE = """
[training]
copies = 2
channels = ["microphone"]
n_cohort = 12

[systems.mapped]
kind = "phone-only"
scoring = "paper"
front_end = { preset = "rasta" }
normalisation = "th"
missing_phone = "speaker"
feature_mapping = true
"""


@pytest.fixture(scope="module")
def model(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("papers")
    (folder / "recipe.toml").write_text(RECIPE)
    idiophone.train(corpus, folder / "model", systems=[*KINDS, "mapped"], recipe=folder / "recipe.toml")
    return folder / "model"


@pytest.mark.parametrize("name", [*KINDS, "mapped"])
def test_each_system_is_saved_and_scores_alone(corpus, model, name, tmp_path, run):
    voices = ("lj1", "cori1", "john1")
    key, scores = tmp_path / "key.txt", tmp_path / "scores.txt"
    key.write_text("".join(f"{a}-1 {b}-2 {'target' if a == b else 'nontarget'}\n" for a in voices for b in voices))
    assert run("score", corpus, key, "-o", scores, "--model", model, "--system", name)[0] == 0
    trials, values = read_scored_trials(scores, key)
    assert np.isfinite(values).all() and measure(values, trials.targets).eer < 0.35
