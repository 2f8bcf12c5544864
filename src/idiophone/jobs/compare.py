"""Comparing a known voice with a questioned one."""

from collections.abc import Sequence

from idiophone.core.files import PathLike
from idiophone.core.parallel import thread_map
from idiophone.jobs.sources import Source, analyse_source, as_list
from idiophone.model.explanation import explain
from idiophone.model.folder import load_model
from idiophone.model.lineup import Lineup
from idiophone.model.model import Model
from idiophone.model.voiceprint import merge_voiceprints
from idiophone.report.comparison import Comparison


def compare(
    known: Source | Sequence[Source],
    questioned: Source,
    *,
    rate: float | None = None,
    model: PathLike | Model | None = None,
) -> Comparison:
    """The likelihood ratio for one speaker against two, with each phone's share in it.

    A recording is a path, an array of samples at `rate`, or an `(array, rate)` pair. `known` may be a list of
    recordings of one person. Without `model`, the built-in English one is used.
    """
    loaded = load_model(model)
    sources = [*((each, "the known array") for each in as_list(known)), (questioned, "the questioned array")]
    *enrolled, probe = thread_map(lambda s: loaded.voiceprint(analyse_source(loaded, s[0], rate, s[1])), sources)
    speaker = merge_voiceprints(enrolled)
    return Comparison.of(explain(Lineup(loaded, [speaker]), probe), loaded, speaker, probe)
