"""Training a model on a corpus, adapting or calibrating one to the user's own audio, and validating that."""

import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from idiophone.api.inputs import check_files, files_of, inputs_of, read_recordings
from idiophone.augmentation.noises import read_surroundings
from idiophone.core.arrays import Cache
from idiophone.core.checks import checked
from idiophone.core.cluster import open_workers
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.network import Network
from idiophone.core.records import ARPABET, Recording
from idiophone.core.terminal import tell
from idiophone.core.workers import Workers
from idiophone.corpus.sessions import roles_of, sessions_by_role, sessions_of
from idiophone.io.corpus import metadata_warnings
from idiophone.io.text import located
from idiophone.metrics.detection import Measures, measure
from idiophone.metrics.intervals import Interval, validation_intervals
from idiophone.model.coverage import BAND_NAMES
from idiophone.model.explanation import LN_10
from idiophone.model.folder import BUILT_IN, EARLIER_BUILT_IN, check_destination, load_model, save_model
from idiophone.model.model import Model
from idiophone.model.recipe import Recipe, read_recipe
from idiophone.report.familiar import familiar_speakers, familiar_warnings
from idiophone.report.plan import describe_plan
from idiophone.report.record import FIGURES, Figure, FileRecord, ValidationRecord, ValidationSettings, make_record
from idiophone.report.validation import BandBounds, Validation, hardest_speakers
from idiophone.systems import system_class
from idiophone.training.adapt import MIN_VOICES, adapt_band, extract_sample, find_voices
from idiophone.training.calibrate import BandFitter, HeldOut, fit_model, n_folds, prepare_fitters
from idiophone.training.excerpts import SIMULATED_WHOLE_SECONDS
from idiophone.training.plan import NETWORK, Durations, Plan, Request, Surveyed, check_counts, make_plan, survey
from idiophone.training.pretrained import with_pretrained
from idiophone.training.train import train_model

WORK_FOLDER = ".unfinished-training"


@checked
def train(
    corpus: PathLike | Sequence[Recording],
    output: PathLike,
    *,
    systems: str | Sequence[str] = (),
    recipe: PathLike | Recipe | None = None,
    noises: PathLike | None = None,
    rooms: PathLike | None = None,
    network: PathLike | None = None,
    toolkit: str | None = None,
    networks: Mapping[str, Network] | None = None,
    scheduler: str | None = None,
) -> Model:
    """Fit systems, fusion and calibration to a corpus, and save the model in the folder `output`.

    `systems` picks from the recipe's, or adds to them. `network` adds a pretrained speaker network: a short name,
    an ONNX file or a Hugging Face name, with its `toolkit` if the file does not tell. `networks` replace the built-in
    model's. A run that was interrupted goes on from where it stopped. `scheduler` is the address of a Dask scheduler,
    whose workers then read and represent the speech. `noises` and `rooms` are folders or manifests of recorded noises
    and measured impulse responses, which the simulated channels draw on.
    """
    name, recordings = read_recordings(corpus)
    chosen = recipe if isinstance(recipe, Recipe) else read_recipe(recipe, systems)
    check_destination(output, [BUILT_IN, EARLIER_BUILT_IN] if networks is None else [])
    check_files(name, recordings)
    if network is not None:
        chosen, pretrained = with_pretrained(chosen, network, toolkit)
        networks = {**(load_model().networks if networks is None else networks), **pretrained}
    recorded = read_surroundings(noises, rooms)
    cache = Cache(Path(output) / WORK_FOLDER)
    untrained, sessions = untrained_model(chosen, recordings, networks), sessions_of(recordings, name)
    with open_workers(scheduler, Path(output), files_of(recordings)) as workers:
        model = train_model(untrained, sessions, cache, name, workers, recorded, load_model())
    save_model(model, output)
    with suppress(OSError):
        shutil.rmtree(cache.folder)
    return replace(load_model(output), warnings=model.warnings)


def untrained_model(
    recipe: Recipe, recordings: Sequence[Recording], networks: Mapping[str, Network] | None = None
) -> Model:
    """Make a model with its networks and phones, which can analyse recordings but not yet score them."""
    inventory = ARPABET
    if all(row.alignment for row in recordings):
        from idiophone.phones.external import inventory_of

        own = inventory_of(recordings)
        inventory = ARPABET if set(own) <= set(ARPABET) else own
    wanted = [name for choice in recipe.systems.values() for name in choice.network_names]
    available = load_model().networks if networks is None else networks
    names = dict.fromkeys(["phones", *wanted] if inventory == ARPABET else wanted)
    for choice in recipe.systems.values():
        if not available.keys() >= set(choice.network_names):
            raise InputError(f"the {choice.kind} system {system_class(choice.kind).missing_network}")
    return Model(recipe, inventory, {name: available[name] for name in names})


@checked
def adapt(
    corpus: PathLike | Sequence[Recording],
    output: PathLike,
    *,
    model: PathLike | Model | None = None,
    scheduler: str | None = None,
) -> Model:
    """Fit a model to unlabelled recordings like the user's, and save the result in the folder `output`.

    It needs about 20 speakers, who may each be in any number of recordings. The calibration stays as it is.
    """
    (name, recordings), adapted = read_recordings(corpus), load_model(model)
    if adapted.format_version == 1:
        raise InputError(f"{adapted.name}: has model format 1, which cannot be adapted; start from the built-in model")
    needs = f"needs {MIN_VOICES} clearly different voices in one band, which takes about 20 speakers"
    if len(recordings) < MIN_VOICES:
        raise InputError(f"{name}: {needs}, and has {len(recordings)} recordings")
    check_destination(output, [adapted.folder])
    check_files(name, recordings)
    with open_workers(scheduler, Path(output), files_of(recordings)) as workers:
        voiceprints, failures = extract_sample(adapted, recordings, workers)
    found = {band: find_voices(adapted, band, own) for band, own in voiceprints.items()}
    counts = {band: f"{len(found[band])} in {len(voiceprints[band])} {BAND_NAMES[band]} recordings" for band in found}
    warnings = [f"Left out: {failure}" for failure in failures]
    if not (enough := [band for band in found if len(found[band]) >= MIN_VOICES]):
        unused = f". {len(failures)} could not be used, such as {failures[0]}" if failures else ""
        raise InputError(f"{name}: {needs}, and has {' and '.join(counts.values()) or 'none'}{unused}")
    for band in enough:
        adapted = adapt_band(adapted, band, found[band])
    done = f"adapted to {Path(name).name}, with voices found: {' and '.join(counts[band] for band in enough)}"
    warnings += [f"Too few voices to adapt one band: {counts[band]}" for band in found if band not in enough]
    tell(done[0].upper() + done[1:])
    provenance = msgspec.structs.replace(adapted.provenance, corpus=f"{adapted.provenance.corpus}; then {done}")
    save_model(replace(adapted, provenance=provenance), output)
    return replace(load_model(output), warnings=tuple(warnings))


@checked
def calibrate(
    corpus: PathLike | Sequence[Recording] | None,
    output: PathLike,
    *,
    model: PathLike | Model | None = None,
    known_seconds: float | None = None,
    questioned_seconds: float | None = None,
    network: PathLike | None = None,
    toolkit: str | None = None,
    as_recorded: bool = False,
) -> Model:
    """Fit a model to a population and to a case's conditions, and save the result in the folder `output`.

    Rows with a `role` stand only on that side of a trial, cut to that side's seconds of speech if they are given.
    `network` adds a pretrained speaker network, as in `train`; `as_recorded` then keeps channels from being simulated.
    With a network, `corpus` may be None, and a public population of 675 MB is then downloaded.
    """
    request = Request(Durations(known_seconds, questioned_seconds), network is not None, not as_recorded)
    loaded = load_model(model)
    check_destination(output, [loaded.folder])
    if corpus is not None:
        name, recordings = read_recordings(corpus)
        return _calibrated(name, *planned(name, recordings, loaded, request, network, toolkit), output)
    if network is None:
        raise InputError("name a population to calibrate on, or give --network, and a public one is downloaded")
    from idiophone.training.public import POPULATION, public_population

    loaded = _with_network(loaded, network, toolkit)  # which may be refused, so it comes before the long download
    with public_population() as recordings:
        return _calibrated(POPULATION, *planned(POPULATION, recordings, loaded, request, None, None), output)


def _calibrated(name: str, start: Model, plan: Plan, output: PathLike) -> Model:
    rows = [row for used in plan.trial_sessions for row in used.session.recordings]
    doubts = *metadata_warnings(rows), *plan.left_out
    warnings = *familiar_warnings(start.name, familiar_speakers(start, plan.speakers)), *doubts
    tell("\n".join(sentence for sentence in describe_plan(plan) if sentence not in doubts))
    with located(name), Workers().scratch() as scratch:
        _, fitters = prepare_fitters(start, plan, scratch)
        fitted = fit_model(fitters, Path(name).name, describe_plan(replace(plan, left_out=())))
    save_model(fitted, output)
    return replace(load_model(output), warnings=warnings)


def planned(
    corpus: str,
    recordings: Sequence[Recording],
    model: Model,
    request: Request,
    network: PathLike | None,
    toolkit: str | None,
) -> tuple[Model, Plan]:
    """Add any new network to the model's recipe, and plan what the population allows. Quick refusals come first."""
    sessions = sessions_by_role(recordings, corpus)
    with located(corpus):
        check_counts([Surveyed(session, roles_of(session.recordings[0]), "wide") for session in sessions], request)
    check_files(corpus, recordings)
    if network is not None:
        model = _with_network(model, network, toolkit)
    with located(corpus):
        return model, make_plan(survey(sessions, model, request.durations), model, request)


def _with_network(model: Model, network: PathLike, toolkit: str | None) -> Model:
    recipe, pretrained = with_pretrained(model.recipe, network, toolkit)
    return replace(model, recipe=recipe, networks={**model.networks, **pretrained})


@checked
def validate(
    corpus: PathLike | Sequence[Recording],
    *,
    model: PathLike | Model | None = None,
    frozen: bool = False,
    known_seconds: float | None = None,
    questioned_seconds: float | None = None,
    network: PathLike | None = None,
    toolkit: str | None = None,
    as_recorded: bool = False,
) -> Validation:
    """Cross-validate what `calibrate` would do with the same arguments, or with `frozen` test the model as it is.

    Both speakers of a trial are left out of everything that is fitted for it.
    """
    if frozen and network is not None:
        raise InputError("a frozen model cannot take a new network: calibrate with it first, then test that model")
    request = Request(Durations(known_seconds, questioned_seconds), network is not None, not as_recorded, frozen)
    (name, recordings), loaded = read_recordings(corpus), load_model(model)
    start, plan = planned(name, recordings, loaded, request, network, toolkit)
    with located(name), Workers().scratch() as scratch:
        return validation_of(corpus, recordings, loaded, prepare_fitters(start, plan, scratch)[1], network)


def validation_of(
    corpus: PathLike | Sequence[Recording],
    recordings: Sequence[Recording],
    loaded: Model,
    fitters: Sequence[BandFitter],
    network: PathLike | None = None,
) -> Validation:
    """Measure and record the fitters' held-out ratios. `loaded` is the model as the user gave it."""
    name = str(corpus) if isinstance(corpus, str | os.PathLike) else "the corpus"
    start, plan, frozen = fitters[0].model, fitters[0].plan, fitters[0].plan.request.frozen
    familiar = familiar_speakers(loaded, plan.speakers)
    general = make_record(loaded, _files(name, recordings), _settings(start, plan))
    if not (parts := [fitter.held_out for fitter in fitters if len(fitter.case_trials)]):
        raise InputError("no trial is left once its sessions are cut")
    log_lrs = np.concatenate([part.bounded for part in parts])
    speakers = np.concatenate([part.trials.speakers for part in parts], axis=1)
    targets = speakers[0] == speakers[1]
    measures, spreads = measure(log_lrs, targets), validation_intervals(log_lrs, speakers)
    bounds, hardest = tuple(map(_bounds, parts)), hardest_speakers(log_lrs, speakers)
    record = ValidationRecord(
        **msgspec.structs.asdict(general),
        corpus=str(Path(corpus)) if isinstance(corpus, str | os.PathLike) else None,
        network=None if network is None else _network_record(start, network),
        figures=_figures(measures, spreads),
    )
    method = (_method(plan, loaded), *describe_plan(plan))
    figures = measures, spreads, bounds, hardest
    return Validation(
        Path(name).name, frozen, tuple(familiar), method, *figures, record, log_lrs, speakers, inputs_of(recordings)
    )


def _files(corpus: str, recordings: Sequence[Recording]) -> list[Path]:
    paths = [Path(corpus), *files_of(recordings)]
    return [path for path in paths if path.is_file()]


def _settings(model: Model, plan: Plan) -> dict[str, object]:
    request, systems = plan.request, model.recipe.to_values()["systems"]
    toolkit = systems[NETWORK]["toolkit"] if request.adds_network else None
    seconds = request.durations.known, request.durations.questioned
    known, questioned = (None if value is None else float(value) for value in seconds)
    return msgspec.to_builtins(ValidationSettings(request.frozen, known, questioned, toolkit, not request.may_simulate))


def _network_record(model: Model, source: PathLike) -> FileRecord:
    from idiophone.training.pooling import given_file

    (network,) = model.recipe.systems[NETWORK].network_names
    onnx, name = given_file(model.networks[network]), model.recipe.to_values()["systems"][NETWORK]["source"]
    place = Path(source, name) if Path(source).is_dir() else source if Path(source).is_file() else name
    return FileRecord(str(place), len(onnx), hashlib.sha256(onnx).hexdigest())


def _figures(measures: Measures, spreads: Mapping[str, Interval]) -> dict[str, Figure]:
    ends = {name: (interval.lower, interval.upper) for name, interval in spreads.items()}
    return {name: Figure(getattr(measures, name), ends.get(name)) for name in FIGURES}


def _method(plan: Plan, model: Model) -> str:
    if plan.request.frozen:
        return f"This tests {model.name} as it is, with nothing fitted."
    return (
        f"This cross-validates the calibration of {model.name} in {n_folds(plan)} folds of speakers: "
        "each trial is judged by a fit that left out both its speakers."
        + (f" Sessions are tested as recorded, up to {SIMULATED_WHOLE_SECONDS:g} s." if plan.simulates else "")
    )


def _bounds(part: HeldOut) -> BandBounds:
    applied, found = ((lower / LN_10, upper / LN_10) for lower, upper in (part.bounds, part.supported))
    return BandBounds(part.trials.band, len(part.trials), applied, found)
