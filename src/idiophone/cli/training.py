"""The commands that fit a model to a corpus: `train`, `adapt`, `calibrate` and `validate`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from idiophone.cli.common import ModelFolder, Output, Scheduler, show, warn
from idiophone.core.terminal import tell

NetworkSource = Annotated[
    str | None,
    Parameter(
        help="A pretrained speaker network to add as a system: `resnet34`, `campplus` or `ecapa512`, which are "
        "downloaded, or an ONNX file, or a Hugging Face name."
    ),
]
Toolkit = Annotated[
    Literal["wespeaker", "wespeaker-8k", "3d-speaker"] | None,
    Parameter(help="Whose front end the network needs, if its file does not tell."),
]

KnownSeconds = Annotated[
    float | None, Parameter(help="Cut known-like recordings to this much speech, as `compare` counts it.")
]
QuestionedSeconds = Annotated[float | None, Parameter(help="Cut questioned-like recordings to this much speech.")]
AsRecorded = Annotated[bool, Parameter(help="With `--network`, simulate no other channels than the recordings' own.")]


def train(
    manifest: Path,
    /,
    *,
    output: Output,
    system: list[str] | None = None,
    recipe: Path | None = None,
    noises: Path | None = None,
    rooms: Path | None = None,
    network: NetworkSource = None,
    toolkit: Toolkit = None,
    scheduler: Scheduler = None,
) -> None:
    """Fit systems, fusion and calibration to your own speakers. An interrupted run goes on where it stopped.

    Parameters
    ----------
    manifest
        The recordings, with their speakers: a manifest, or a speaker, LibriSpeech or Kaldi folder.
    output
        The folder for the model.
    system
        A system to train. Repeat it for several; without it, those of the recipe are trained.
    recipe
        A TOML file of settings.
    noises
        A folder or manifest of recorded noise and music, for the simulated channels.
    rooms
        A folder or manifest of measured impulse responses, for the simulated channels.
    """
    from idiophone.api.train import train

    model = train(
        manifest,
        output,
        systems=system or (),
        recipe=recipe,
        noises=noises,
        rooms=rooms,
        network=network,
        toolkit=toolkit,
        scheduler=scheduler,
    )
    warn(model.warnings)
    tell(f"Saved {', '.join(model.recipe.systems)} for the {' and '.join(model.bands)} band in {output}")


def adapt(corpus: Path, /, *, output: Output, model: ModelFolder = None, scheduler: Scheduler = None) -> None:
    """Fit a model to unlabelled recordings like yours, of about 20 speakers or more.

    Parameters
    ----------
    corpus
        A folder of recordings, or a manifest. No speakers need be named, and a speaker may be in several.
    output
        The folder for the adapted model.
    """
    from idiophone.api.train import adapt

    warn(adapt(corpus, output, model=model, scheduler=scheduler).warnings)
    show(f"Saved the adapted model in {output}")


def calibrate(
    manifest: Path | None = None,
    /,
    *,
    output: Output,
    model: ModelFolder = None,
    known_seconds: KnownSeconds = None,
    questioned_seconds: QuestionedSeconds = None,
    network: NetworkSource = None,
    toolkit: Toolkit = None,
    as_recorded: AsRecorded = False,
) -> None:
    """Fit a model to your own population, and to the conditions of a case.

    Parameters
    ----------
    manifest
        The population, with speakers and sessions. A `role` column marks rows as known-like or questioned-like.
        With `--network` it may be left out, and 675 MB of LibriSpeech is then downloaded.
    output
        The folder for the calibrated model.
    """
    from idiophone.api.train import calibrate
    from idiophone.model.coverage import BAND_NAMES
    from idiophone.model.explanation import LN_10
    from idiophone.model.model import FUSED
    from idiophone.report.validation import span

    calibrated = calibrate(
        manifest,
        output,
        model=model,
        known_seconds=known_seconds,
        questioned_seconds=questioned_seconds,
        network=network,
        toolkit=toolkit,
        as_recorded=as_recorded,
    )
    warn(calibrated.warnings)
    for band, fitted in calibrated.bands.items():
        bounds = [bound / LN_10 for bound in fitted.fusions[FUSED].bounds]
        show(f"Saved the {BAND_NAMES[band]} in {output}, with log10 ratios bounded from {span(bounds)}")


def validate(
    manifest: Path,
    /,
    *,
    report: Path | None = None,
    json: bool = False,
    model: ModelFolder = None,
    frozen: bool = False,
    known_seconds: KnownSeconds = None,
    questioned_seconds: QuestionedSeconds = None,
    network: NetworkSource = None,
    toolkit: Toolkit = None,
    as_recorded: AsRecorded = False,
) -> None:
    """Cross-validate what `calibrate` would do with your population, or test a model as it is.

    Parameters
    ----------
    manifest
        The population, as for `calibrate`.
    report
        Also write an HTML page, with Tippett, DET and ECE plots.
    json
        Print JSON, with rates as fractions.
    frozen
        Fit nothing, and test the model as it is.
    """
    from idiophone.api.inputs import inputs_of
    from idiophone.api.train import validate
    from idiophone.io.corpus import read_corpus
    from idiophone.report.familiar import familiar_warnings
    from idiophone.report.page import check_page_destination

    if report is not None:
        check_page_destination(report, inputs_of(read_corpus(manifest)))
    result = validate(
        manifest,
        model=model,
        frozen=frozen,
        known_seconds=known_seconds,
        questioned_seconds=questioned_seconds,
        network=network,
        toolkit=toolkit,
        as_recorded=as_recorded,
    )
    warn(familiar_warnings(result.record.model.name, result.familiar_speakers))
    show(result.to_json() if json else result)  # first, so that a page that cannot be written loses no figure
    if report is not None:
        result.write_report(report)
