from dataclasses import replace

import numpy as np
import pytest
from tiny_network import write_network

import idiophone
from idiophone.api.train import planned
from idiophone.core.workers import Workers
from idiophone.io.corpus import read_corpus
from idiophone.model.model import FUSED
from idiophone.training import plan as plans
from idiophone.training.calibrate import BandFitter, held_out_ratios, prepare_fitters
from idiophone.training.plan import Durations, Request

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def richest(corpus, tmp_path_factory):
    """A fitter of all that can be fitted: a new network, the fusion, a case and a cohort, of two speakers."""
    network = write_network(tmp_path_factory.mktemp("network") / "net.onnx")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"PAIRED_FOR_FUSION": 10, "PAIRED_FOR_NEW_FUSION": 10, "COHORT_SPEAKERS": 2}.items():
            patch.setattr(plans, name, value)
        request = Request(Durations(5, 3), adds_network=True)
        model, plan = planned("corpus", read_corpus(corpus), idiophone.load_model(), request, network, None)
    with Workers().scratch() as scratch:
        yield prepare_fitters(model, plan, scratch)[1][0]


def test_trials_are_cut_to_the_case_and_cross_sessions(richest):
    trials = richest.case_trials
    known, questioned = ([trials.examples[index].voiceprint for index in side] for side in trials.trials.pairs)
    assert [side.quality.speech_seconds for side in known] == pytest.approx([5] * len(known), abs=0.6)
    assert [side.quality.speech_seconds for side in questioned] == pytest.approx([3] * len(known), abs=0.6)
    assert all(one.name != other.name for one, other in zip(known, questioned, strict=True))
    assert len(set(trials.trials.session_pairs[trials.trials.targets])) == 10


def test_the_cohort_grows_by_speakers_who_are_in_no_trial(richest):
    assert len(richest.plan.cohort_speakers) == 2
    assert not set(richest.plan.cohort_speakers) & set(richest.all_trials.owners)
    fitted = richest.fit()
    for name, system in idiophone.load_model().bands[richest.band].systems.items():
        assert len(fitted.systems[name].cohort) > len(system.cohort)
    assert set(fitted.fusions) == {FUSED, *fitted.systems}


def test_a_refitted_fusion_keeps_what_a_measure_does_if_the_population_never_varies_it(richest):
    earlier, fusion = (own.fusions[FUSED] for own in (richest.model.bands["wide"], richest.fit(each_alone=False)))
    term = 1 + richest.model.bands["wide"].measures.names.index("two bands")
    np.testing.assert_allclose(fusion.coefficients[:3, term], earlier.coefficients[:3, term], atol=0.01)
    np.testing.assert_array_equal(fusion.condition_range, earlier.condition_range)


@pytest.mark.parametrize("refits", [True, False])
def test_nothing_of_a_speaker_who_is_left_out_reaches_the_fit(richest, refits):
    plan, gone = replace(richest.plan, refits_fusion=refits), set(richest.plan.speakers[:2])
    stranger = richest.cohort[0]
    swapped = [
        replace(own, voiceprint=replace(stranger.voiceprint, quality=own.voiceprint.quality), stored=stranger.stored)
        if own.speaker in gone
        else own
        for own in richest.examples
    ]

    def ratios(excerpts, left_out):
        fitted = BandFitter(richest.model, plan, richest.band, excerpts, richest.cohort).fit(left_out, each_alone=False)
        trials = richest.case_trials.scored({"network": fitted.systems["network"]})
        return np.r_[trials.log_ratios(fitted.fusions[FUSED]), fitted.fusions[FUSED].bounds]

    np.testing.assert_allclose(ratios(swapped, gone), ratios(richest.examples, gone), atol=0.02)
    assert np.abs(ratios(swapped, ()) - ratios(richest.examples, ())).max() > 0.2


def test_each_trial_is_tested_by_a_fit_that_left_out_both_its_speakers(richest, monkeypatch):
    fitted, fits = richest.fit(each_alone=False), []

    def numbered_fit(left_out, each_alone):
        """A fit whose bounds pin every ratio to a number that stands for the speakers whom it left out."""
        number = sum(2.0**index for index, speaker in enumerate(richest.plan.speakers) if speaker in left_out)
        fits.append(left_out)
        return replace(fitted, fusions={FUSED: replace(fitted.fusions[FUSED], bounds=(number, number))})

    monkeypatch.setattr(richest, "fit", numbered_fit)
    found = held_out_ratios(richest, richest.case_trials)
    for number, pair in zip(found.bounded, found.trials.speakers.T, strict=True):
        assert all(int(number) >> richest.plan.speakers.index(speaker) & 1 for speaker in pair)
    assert {len(left_out) for left_out in fits} == {4}  # as many for a same-speaker trial as for any other
