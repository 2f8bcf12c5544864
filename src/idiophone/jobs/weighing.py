"""One trial, from its voiceprints to its result."""

from collections.abc import Sequence
from dataclasses import dataclass

from idiophone.jobs.sources import Source, as_list
from idiophone.model.explanation import Explanation, explain
from idiophone.model.lineup import Lineup
from idiophone.model.model import Model
from idiophone.model.voiceprint import Voiceprint, merge_voiceprints
from idiophone.report.comparison import Comparison

NamedSource = tuple[Source, str]  # and what messages call it if it is an array


@dataclass(frozen=True, eq=False)
class Weighing:
    known: Voiceprint
    questioned: Voiceprint
    explanation: Explanation
    comparison: Comparison


def named_sources(known: Source | Sequence[Source], questioned: Source) -> list[NamedSource]:
    return [*((each, "the known array") for each in as_list(known)), (questioned, "the questioned array")]


def weigh(model: Model, voiceprints: Sequence[Voiceprint]) -> Weighing:
    """The last voiceprint is the questioned one, and the others are one known speaker."""
    known, questioned = merge_voiceprints(voiceprints[:-1]), voiceprints[-1]
    explanation = explain(Lineup(model, [known]), questioned)
    return Weighing(known, questioned, explanation, Comparison.of(explanation, model, known, questioned))
