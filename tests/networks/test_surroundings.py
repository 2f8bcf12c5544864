import numpy as np
import pytest

from idiophone.augmentation.channels import through_channel
from idiophone.augmentation.noises import at_level, fluctuating
from idiophone.features.spectrogram import network_blocks, spectrogram
from idiophone.networks.examples import VOICE_SAMPLES

torch = pytest.importorskip("torch")
from idiophone.networks import surroundings  # noqa: E402


@pytest.mark.parametrize("channel", ["microphone", "telephone"])
def test_training_feeds_the_network_what_scoring_does(channel):
    rng = np.random.default_rng(0)
    samples = at_level(through_channel(fluctuating(VOICE_SAMPLES, rng), channel, rng), 0)
    found = surroundings.network_inputs(torch.from_numpy(samples)[None])[0]
    np.testing.assert_allclose(found, next(network_blocks(spectrogram(samples), "wide"))[0], atol=0.02)


def test_examples_get_rooms_and_noises_at_the_stated_rates_and_levels():
    torch.manual_seed(0)
    clicks = torch.zeros(200, VOICE_SAMPLES)
    clicks[:, 0] = VOICE_SAMPLES**0.5
    added = (surroundings.Surroundings((), 10, 10).around(clicks) - clicks).square().mean(dim=1).numpy()
    in_rooms, others = np.split(added, [round(surroundings.ROOM_SHARE * len(added))])
    snrs = -10 * np.log10(others[others > 0])
    assert in_rooms.min() > 0.01
    assert len(snrs) / len(others) == pytest.approx(surroundings.NOISE_CHANCE, abs=0.12)
    assert surroundings.LEAST_SNR_DB - 0.1 < snrs.min() < 6 and 27 < snrs.max() < surroundings.MOST_SNR_DB + 0.1
