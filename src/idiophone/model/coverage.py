"""What a model was last calibrated on, and the refusal of speech that is unlike the case it was calibrated for."""

from collections.abc import Iterator, Mapping

from idiophone.core.checks import Settings
from idiophone.core.errors import InputError
from idiophone.features.fbank import Band
from idiophone.features.quality import Quality
from idiophone.model.voiceprint import Voiceprint
from idiophone.phones.frontend import Analysis

BAND_NAMES = {"wide": "wide band", "narrow": "telephone band"}
Sides = Mapping[str, Voiceprint | Analysis]  # by role: "known" or "questioned"


class Coverage(Settings, frozen=True):
    """The speech that may stand on one side of a case."""

    seconds: tuple[float, float]
    bands: tuple[Band, ...]
    snr_db: tuple[float, float]
    max_clipped_share: float

    def __str__(self) -> str:
        return ", ".join(covered for _, _, covered in self._terms(Quality(0, "wide", 0, 0)))

    def faults(self, quality: Quality) -> list[str]:
        return [f"{found}, not {covered}" for fits, found, covered in self._terms(quality) if not fits]

    def _terms(self, quality: Quality) -> Iterator[tuple[bool, str, str]]:
        """Yield, for each measure, whether this quality is covered, and its value and the range in words."""
        (shortest, longest), (noisiest, cleanest) = self.seconds, self.snr_db
        seconds, snr_db, clipped = quality.speech_seconds, quality.snr_db, quality.clipped_share
        yield shortest <= seconds <= longest, f"{seconds:.1f} s of speech", f"{shortest:.1f} to {longest:.1f} s"
        yield quality.band in self.bands, BAND_NAMES[quality.band], " or ".join(map(BAND_NAMES.__getitem__, self.bands))
        above = f"{noisiest:.0f} to {cleanest:.0f} dB above noise"
        yield noisiest <= snr_db <= cleanest, f"{snr_db:.1f} dB above noise", above
        most = self.max_clipped_share
        yield clipped <= most, f"{clipped:.1%} clipped", f"up to {most:.1%} clipped"


class Calibration(Settings, frozen=True):
    """The user's own calibration, which alone stands behind the model's bounds."""

    population: str
    n_speakers: int
    method: tuple[str, ...]  # sentences
    case: dict[str, Coverage]  # by role; empty if no case was described

    def check(self, model_name: str, sides: Sides) -> None:
        """Refuse speech that the case does not cover, and say how to calibrate for it."""
        if faults := uncovered(self.case, f"that {model_name} was calibrated for", sides):
            options = [f"--{role}-seconds {max(side.quality.speech_seconds, 1):.0f}" for role, side in sides.items()]
            command = f"idiophone calibrate MANIFEST {' '.join(options)} -o DIR"
            raise InputError("\n".join([*faults, f"Calibrate on a population that was recorded alike: {command}"]))


def uncovered(case: Mapping[str, Coverage], which: str, sides: Sides) -> list[str]:
    """Say how each side lies outside its coverage. `which` completes "the known speech"."""
    return [
        f"{side.name}: is unlike the {role} speech {which}: {'; '.join(found)}."
        for role, side in sides.items()
        if role in case and (found := case[role].faults(side.quality))
    ]
