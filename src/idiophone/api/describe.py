"""Describing one voice as a phonetician would."""

from idiophone.api.inputs import Source, inputs_of, read_source
from idiophone.core.checks import checked
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.features.acoustics import F0_RANGE_HZ
from idiophone.model.folder import load_model
from idiophone.model.model import Model
from idiophone.phones.phonetics import measure_voice
from idiophone.report.description import Description, Voices
from idiophone.report.page import check_page_destination, write_page

F0_LIMITS_HZ, CEILING_LIMITS_HZ = (50, 800), (3000, 8000)


@checked
def describe(
    audio: Source,
    *,
    rate: float | None = None,
    model: PathLike | Model | None = None,
    report: PathLike | None = None,
    f0_floor: float = F0_RANGE_HZ[0],
    f0_ceiling: float = F0_RANGE_HZ[1],
    formant_ceiling: float | None = None,
) -> Description:
    """Measure a voice's F0, vowel formants, long-term formants, articulation rate and long-term spectrum.

    None of these enters a likelihood ratio. The three limits are in Hz, and the formant ceiling by default follows the
    band and the F0. `report` names an HTML page of charts, which shows a calibrated model's population too.
    """
    if not F0_LIMITS_HZ[0] <= f0_floor <= f0_ceiling / 2 <= F0_LIMITS_HZ[1] / 2:
        raise InputError(
            f"F0 needs a floor from {F0_LIMITS_HZ[0]} Hz, and a ceiling from twice that up to {F0_LIMITS_HZ[1]} Hz, "
            f"not {f0_floor:g} and {f0_ceiling:g}"
        )
    lowest, highest = CEILING_LIMITS_HZ
    if formant_ceiling is not None and not lowest <= formant_ceiling <= highest:
        raise InputError(f"the formant ceiling must be from {lowest} to {highest} Hz, not {formant_ceiling:g}")
    loaded, (sound, recording) = load_model(model), read_source(audio, rate)
    if report is not None:
        check_page_destination(report, inputs_of([recording] if recording else []))
    sound, recording = loaded.select_talker(sound, recording)
    analysis = loaded.analyse(sound, recording)
    loaded.voiceprint(analysis, bands=())  # which refuses several talkers
    measured = measure_voice(sound.samples, analysis, (f0_floor, f0_ceiling), formant_ceiling)
    description = Description.of(analysis.name, analysis.quality, measured, loaded.inventory)
    if report is not None:
        population = loaded.bands[loaded.band_for([analysis])].population
        voices = Voices({_nearest_role(loaded, description): [measured]}, loaded.inventory, population)
        write_page("description.html", report, description=description, voices=voices)
    return description


def _nearest_role(model: Model, description: Description) -> str:
    """Choose the side of the model's case that this recording is more like. The known one wins a tie."""
    case = model.provenance.calibration.case if model.provenance.calibration else {}
    return min(case, key=lambda role: len(case[role].faults(description.quality)), default="known")
