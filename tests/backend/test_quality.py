import numpy as np
import pytest
from synthetic import EXAMPLES

import idiophone
from idiophone.backend import quality
from idiophone.backend.quality import SHARED_WORDING
from idiophone.core.records import Audio
from idiophone.features.fbank import BANDS
from idiophone.io.audio import read_audio
from idiophone.model.voiceprint import merge_voiceprints
from idiophone.systems.view import View

pytestmark = pytest.mark.slow


def voiceprint(clip, treat=lambda samples: samples):
    model = idiophone.load_model()
    return model.voiceprint(model.analyse(Audio(treat(read_audio(EXAMPLES / clip).samples), clip)))


def rectified(samples):
    return np.maximum(samples, 0)


def measured(known, questioned):
    measures = idiophone.load_model().bands["wide"].measures
    (values,) = measures.against([known])([questioned], (np.zeros(1, int), np.zeros(1, int)))
    return dict(zip(measures.names, values, strict=True))


def test_the_measures_do_not_depend_on_which_side_is_known():
    first, second = voiceprint("john-1.opus"), voiceprint("cori-2.opus", lambda samples: samples[:60_000])
    assert measured(first, second) == pytest.approx(measured(second, first), abs=1e-6)
    assert measured(first, first)["amount"] > measured(first, second)["amount"]


def test_one_text_in_two_voices_is_shared_wording_and_two_texts_in_one_voice_are_not():
    assert measured(voiceprint("john-1.opus"), voiceprint("cori-1.opus"))["wording"] > SHARED_WORDING
    assert measured(voiceprint("john-1.opus"), voiceprint("john-2.opus"))["wording"] < SHARED_WORDING


def test_the_wording_of_any_enrolled_recording_counts():
    known = merge_voiceprints([voiceprint("john-2.opus"), voiceprint("john-1.opus")])
    merged, alone = (measured(own, voiceprint("cori-1.opus"))["wording"] for own in (known, voiceprint("john-2.opus")))
    assert merged > alone + 0.2


def test_a_distortion_is_shared_processing_only_if_both_sides_have_it():
    known = voiceprint("john-1.opus", rectified)
    both, one = (measured(known, other) for other in (voiceprint("cori-2.opus", rectified), voiceprint("cori-2.opus")))
    assert both["processing"] > one["processing"] + 0.7


def test_a_filter_is_shared_colouring_only_if_both_sides_have_it():
    def combed(samples):
        return samples + 0.9 * np.roll(samples, 37)

    known = voiceprint("john-1.opus", combed)
    both, one = (measured(known, other) for other in (voiceprint("cori-2.opus", combed), voiceprint("cori-2.opus")))
    assert both["colouring"] > one["colouring"] + 0.7


def test_the_variances_of_sampled_frames_are_those_of_the_whole_recordings_cepstra(monkeypatch):
    view = View(idiophone.load_model().analyse(read_audio(EXAMPLES / "john-1.opus")), "wide")
    whole = np.log(view.features(quality.CEPSTRA)[view.speech_frames[::9]].var(axis=0))
    monkeypatch.setattr(quality, "MAX_MEASURED_FRAMES", len(view.speech_frames) // 8)
    np.testing.assert_allclose(quality.measure_side_info(view).variances[BANDS.index("wide")], whole, atol=0.05)


@pytest.mark.parametrize("seconds", [2, 4, 10])
def test_strangers_who_say_one_phrase_are_not_taken_for_one_speaker(seconds):
    known, questioned = (f"{EXAMPLES / clip}#end={seconds}" for clip in ("known.wav", "cori-1.opus"))
    result = idiophone.compare(known, questioned)
    assert result.log10_lr < 0.5
    assert "share many of their words" in " ".join(str(result).split())


def test_a_recording_is_its_own_speaker_though_it_shares_every_word():
    assert idiophone.compare(EXAMPLES / "john-1.opus", EXAMPLES / "john-1.opus").log10_lr > 2
