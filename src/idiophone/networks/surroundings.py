"""A new room and noise for an example each time that it is drawn, and the network's input from the result.

A network soon learns stored examples by their echoes and noises. These two are quick to add to a whole batch, unlike
the codecs, which are in the stored examples.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from idiophone.augmentation.channels import room_response
from idiophone.augmentation.noises import at_level, random_noise
from idiophone.core.frames import SAMPLE_RATE
from idiophone.features.spectrogram import BANK, DEAD_CHANNEL, FLOOR
from idiophone.networks.examples import VOICE_SAMPLES

N_ROOMS, N_NOISES = 12_000, 2000
ROOM_SHARE, NOISE_CHANCE = 0.4, 0.6
LEAST_SNR_DB, MOST_SNR_DB = 3.0, 30.0
_TAPER = torch.hamming_window(BANK.window, periodic=False)
_TRIANGLES = torch.tensor(BANK.triangles().T, dtype=torch.float32)


class Surroundings:
    def __init__(self, babble: Sequence[np.ndarray], n_rooms: int = N_ROOMS, n_noises: int = N_NOISES) -> None:
        rng = np.random.default_rng(0)
        rooms = (np.pad(room_response(rng), (0, SAMPLE_RATE))[:SAMPLE_RATE] for _ in range(n_rooms))
        noises = (at_level(random_noise(VOICE_SAMPLES, rng, babble), 0) for _ in range(n_noises))
        self._rooms, self._noises = (
            torch.from_numpy(np.stack([each.astype(np.float16) for each in bank])) for bank in (rooms, noises)
        )

    def around(self, samples: Tensor) -> Tensor:
        """(n, VOICE_SAMPLES) of unit power, the first rows in rooms and any in noise. An echo wraps round the end."""
        n, n_rooms = len(samples), round(ROOM_SHARE * len(samples))
        rooms = torch.fft.rfft(self._rooms[torch.randint(len(self._rooms), (n_rooms,))].float(), VOICE_SAMPLES)
        echoed = torch.fft.irfft(torch.fft.rfft(samples[:n_rooms]) * rooms)
        echoed *= torch.rsqrt(echoed.square().mean(dim=1, keepdim=True) + 1e-9)
        snrs = LEAST_SNR_DB + (MOST_SNR_DB - LEAST_SNR_DB) * torch.rand(n, 1)
        noises = self._noises[torch.randint(len(self._noises), (n,))].roll(int(torch.randint(VOICE_SAMPLES, ())), 1)
        gains = 10 ** (-snrs / 20) * (torch.rand(n, 1) < NOISE_CHANCE)
        return torch.cat([echoed, samples[n_rooms:]]).addcmul_(noises, gains)


def network_inputs(samples: Tensor) -> Tensor:
    """(n, n_frames, 64): what `network_blocks` makes of each of (n, n_samples), if they are under 6 s."""
    emphasised = samples - BANK.preemphasis * samples.roll(1, 1)
    frames = emphasised.unfold(1, BANK.window, BANK.shift) * _TAPER
    # HTK emphasises each frame alone, so its first sample has no predecessor.
    frames[..., 0] = samples.unfold(1, BANK.window, BANK.shift)[..., 0] * ((1 - BANK.preemphasis) * _TAPER[0])
    spectra = torch.fft.rfft(frames, BANK.n_fft)
    magnitudes = ((spectra.real.square() + spectra.imag.square()) @ _TRIANGLES).sqrt()
    levels = magnitudes.mean(dim=1, keepdim=True)
    return torch.log(magnitudes / (levels + DEAD_CHANNEL * levels.mean(dim=2, keepdim=True) + 1e-9) + FLOOR)
