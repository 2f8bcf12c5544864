"""Comparing a known voice with a questioned one, and writing the page or the TextGrid that explains the result."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from idiophone.api.inputs import Speech, Voice, Voices, analyse_source, as_list, inputs_of, read_source
from idiophone.backend.normalisation import all_pairs
from idiophone.core.checks import checked
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike, check_output_files
from idiophone.core.records import Recording
from idiophone.core.terminal import track
from idiophone.core.workers import thread_map
from idiophone.features.fbank import Band
from idiophone.features.quality import Quality
from idiophone.io.selection import parse_recording
from idiophone.model.explanation import LN_10, Explanation, explain, token_evidence
from idiophone.model.folder import load_model
from idiophone.model.model import Model
from idiophone.model.scorer import Scorer
from idiophone.model.vectors import with_vector
from idiophone.model.voiceprint import Voiceprint, merge_voiceprints, without_repeats
from idiophone.phones.frontend import Analysis
from idiophone.report.comparison import Comparison
from idiophone.systems.view import View

if TYPE_CHECKING:
    from idiophone.report.comparison_page import Exhibit, Layout

STRANGER_LOG10 = -2.0  # of one of a speaker's recordings against others, before bounding
TIERS = ("phones", "evidence")

NamedSource = tuple[Any, str]  # a source or a voiceprint, and what messages call it if it has no name


@checked
def compare(
    known: Voices,
    questioned: Voice,
    *,
    rate: float | None = None,
    model: PathLike | Model | None = None,
    report: PathLike | None = None,
    audio: bool = True,
    textgrid: PathLike | None = None,
) -> Comparison:
    """Compute the likelihood ratio for one speaker against two, with each phone's share in it.

    A recording is a path, a file's bytes, an open file, an array of samples at `rate`, an `(array, rate)` pair or a
    Voiceprint. `known` may be a list of recordings of one person. Without `model`, the built-in English one is used.

    `report` names an HTML page to write, which holds clips of the recordings unless `audio` is False. `textgrid`
    names a file for what each phone token of the questioned recording adds.
    """
    loaded, sources = load_model(model), named_sources(known, questioned)
    if given := [source for source, _ in sources if isinstance(source, Voiceprint)]:
        if report is not None or textgrid is not None:
            raise InputError(f"{given[0].name}: a voiceprint holds no audio, which a report or a TextGrid needs")
        speech = list(thread_map(lambda source: Speech(loaded, source[0], rate, source[1]), sources))
        voiceprints = list(thread_map(Speech.voiceprint, speech))
        return _weigh_voiceprints(loaded, voiceprints, speech[-1].view(loaded.band_for(voiceprints))).comparison
    if report is not None or textgrid is not None:
        return _compare_and_write(loaded, sources, rate, report=report, audio=audio, textgrid=textgrid)
    analyses = thread_map(lambda source: analyse_source(loaded, source[0], rate, source[1]), sources)
    return weigh(loaded, list(analyses)).comparison


@checked
def voiceprint(audio: Voices, *, rate: float | None = None, model: PathLike | Model | None = None) -> Voiceprint:
    """Make the voiceprint of a recording, or of a list of recordings of one person.

    It holds no audio. It can be merged, turned into bytes, and given in a recording's place to `compare` and a `Store`
    that use the same model.
    """
    loaded, voices = load_model(model), as_list(audio)
    parts = track(thread_map(lambda voice: Speech(loaded, voice, rate).voiceprint(), voices), "Analysing", len(voices))
    return with_vector(loaded, merge_voiceprints(without_repeats(list(parts))))


@dataclass(frozen=True, eq=False)
class Weighing:
    """A comparison, with the voiceprints and the explanation behind it."""

    known: Voiceprint
    questioned: Voiceprint
    explanation: Explanation
    comparison: Comparison


def named_sources(known: Voices, questioned: Voice) -> list[NamedSource]:
    return [*((source, "the known array") for source in as_list(known)), (questioned, "the questioned array")]


def weigh(model: Model, analyses: Sequence[Analysis]) -> Weighing:
    """Compare the last recording, the questioned one, with the others, which are of one known speaker."""
    return _weigh_voiceprints(model, _voiceprints(model, analyses), View(analyses[-1], model.band_for(analyses)))


def _weigh_voiceprints(model: Model, voiceprints: Sequence[Voiceprint], view: View | None) -> Weighing:
    *given, questioned = voiceprints
    distinct: dict[Quality, Voiceprint] = {}  # only the same sound has the same levels to the last digit
    for part in given:
        distinct.setdefault(part.quality, part)
    parts = without_repeats(list(distinct.values()))
    warnings = [f"{part.name}: is given twice as known, and counts once" for part in given if part not in parts]
    if questioned.quality in distinct or any(set(part.recordings) & set(questioned.recordings) for part in parts):
        warnings.append(f"{questioned.name}: is also given as known, so this ratio says nothing about who speaks")
    for part in unlike_the_first(model, parts):
        warnings.append(
            f"{part.name}: sounds unlike {parts[0].name}, but counts as the same known speaker. Check that it is"
        )
    known = merge_voiceprints(parts)
    model.check_case(known=known, questioned=questioned)
    explanation = explain(Scorer(model, [known]), questioned, view)
    comparison = replace(Comparison.of(explanation, model, known, questioned), warnings=(*warnings, *model.advice))
    return Weighing(known, questioned, explanation, comparison)


def _voiceprints(model: Model, analyses: Sequence[Analysis]) -> list[Voiceprint]:
    """Represent each recording only in the trial's band, and in any in which the known ones check each other."""
    band = model.band_for(analyses)
    bands: list[set[Band]] = [{band} for _ in analyses]
    for index in range(1, len(analyses) - 1):
        bands[0].add(check := model.band_for([analyses[0], analyses[index]]))
        bands[index].add(check)
    return list(thread_map(lambda index: model.voiceprint(analyses[index], bands=bands[index]), range(len(analyses))))


def unlike_the_first(model: Model, voiceprints: Sequence[Voiceprint]) -> list[Voiceprint]:
    """Find the voiceprints that may be of someone else than the first. A new channel can sound so too."""
    first, *others = voiceprints
    if not others:
        return []
    _, scores = Scorer(model, [first]).log_ratios(others, all_pairs(1, len(others)))
    return [other for other, score in zip(others, scores, strict=True) if score < STRANGER_LOG10 * LN_10]


def _compare_and_write(
    model: Model,
    sources: Sequence[NamedSource],
    rate: float | None,
    *,
    report: PathLike | None,
    audio: bool,
    textgrid: PathLike | None,
) -> Comparison:
    # A plain comparison pays for none of these.
    from idiophone.phones.external import timed_words
    from idiophone.report.comparison_page import write_comparison
    from idiophone.report.record import record_comparison

    _check_destinations(report, textgrid, sources)
    exhibits = list(track(thread_map(lambda source: examine(model, source, rate), sources), "Analysing", len(sources)))
    found, questioned = weigh(model, [exhibit.analysis for exhibit in exhibits]), exhibits[-1]
    roles = [*(f"Known {n}" if len(exhibits) > 2 else "Known" for n in range(1, len(exhibits))), "Questioned"]
    layout = lay_out(model, found, exhibits, roles)
    if report is not None:
        settings = {"audio": "included" if audio else "left out"}
        record = record_comparison(model, [exhibit.source for exhibit in exhibits], found.comparison, settings)
        write_comparison(report, layout, record, audio=audio)
    if textgrid is not None:
        words = timed_words(questioned.analysis.alignment, questioned.analysis.spans)
        _write_evidence(textgrid, words, questioned.tokens, layout.evidence, questioned.end_seconds)
    return found.comparison


def examine(model: Model, source: NamedSource, rate: float | None = None) -> "Exhibit":
    """Read and analyse a recording, and keep what a page shows of it."""
    from idiophone.report.comparison_page import Exhibit

    sound, recording = model.select_talker(*read_source(source[0], rate, source[1]))
    return Exhibit.of(sound, recording, model)


def lay_out(model: Model, found: Weighing, exhibits: Sequence["Exhibit"], labels: Sequence[str]) -> "Layout":
    """Gather what a page shows of a comparison. The last exhibit is the questioned one."""
    from idiophone.report.comparison_page import Layout

    view = View(exhibits[-1].analysis, found.explanation.band)
    evidence = token_evidence(model, found.explanation, found.known, found.questioned, view)
    return Layout(found.comparison, model, view.band, list(zip(labels, exhibits, strict=True)), evidence)


def _write_evidence(
    path: PathLike,
    words: Sequence[tuple[float, float, str]],
    tokens: Sequence[tuple[float, float, str]],
    evidence: np.ndarray,
    seconds: float,
) -> None:
    """Write a TextGrid of the tokens, with a tier for their (n_tokens,) `evidence`."""
    from idiophone.io.textgrid import write_textgrid

    figures = [(start, end, f"{value:+.4g}") for (start, end, _), value in zip(tokens, evidence, strict=True)]
    tiers = dict(zip(TIERS, [tokens, figures], strict=True))
    write_textgrid(path, ({"words": words} if words else {}) | tiers, seconds)


def _check_destinations(report: PathLike | None, textgrid: PathLike | None, sources: Sequence[NamedSource]) -> None:
    from idiophone.io.textgrid import check_textgrid_destinations
    from idiophone.report.page import check_page_destination

    recordings = [parse_recording(source) for source, _ in sources if isinstance(source, str | os.PathLike | Recording)]
    check_output_files([report, textgrid], inputs_of(recordings))
    if report is not None:
        check_page_destination(report)
    if textgrid is not None:
        check_textgrid_destinations([textgrid], TIERS)
