"""The short vectors by which speakers are shortlisted: those of a model's embedding system."""

from dataclasses import replace

import numpy as np

from idiophone.features.fbank import Band
from idiophone.model.model import Model
from idiophone.model.voiceprint import Voiceprint

VECTOR_KINDS = ("network", "embedding")  # the kinds of system whose speaker model is one short "vector", by preference


def vector_system(model: Model) -> str | None:
    """Name the system that gives the vectors, if the model has one."""
    # The stores of format 1 were indexed by the built-in network, even beside a pretrained one.
    systems, kinds = model.recipe.systems, VECTOR_KINDS[:: -1 if model.format_version == 1 else 1]
    return next((name for kind in kinds for name in systems if systems[name].kind == kind), None)


def band_vector(model: Model, voiceprint: Voiceprint, band: Band) -> np.ndarray | None:
    """Compute a voiceprint's (n_features,) vector in a band, of length 1."""
    if (name := vector_system(model)) is None:
        return None
    (enrolment,) = model.bands[band].systems[name].system.enrolments([voiceprint.statistics[band][name]])
    return enrolment["vector"]


def with_vector(model: Model, voiceprint: Voiceprint) -> Voiceprint:
    """Give a voiceprint its `vector`, from the band that all recordings have, so that any two are comparable."""
    vector = band_vector(model, voiceprint, "narrow" if "narrow" in model.bands else "wide")
    return replace(voiceprint, embedding=vector)
