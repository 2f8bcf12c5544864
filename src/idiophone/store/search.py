"""Ranking everyone in a store against one recording, from the packed speaker models in their files."""

import os
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from idiophone.backend.normalisation import NormalisedSystem, all_pairs
from idiophone.core.arrays import Arrays
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.features.spectrogram import BANDS, Band
from idiophone.model.lineup import Lineup
from idiophone.model.model import Model
from idiophone.model.voiceprint import Representations, Voiceprint
from idiophone.store.folder import Stamp, StoreFolder
from idiophone.store.speaker import SEARCH, open_speaker

SHARD_SIZE = 1024  # the most speakers, on average, that are read again when one of them changes
Shard = tuple[Stamp, ...]


@dataclass(frozen=True, eq=False)
class _AlreadyEnrolled(NormalisedSystem):
    """Takes known speakers' models in place of their statistics."""

    def enrolments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return list(representations)


@lru_cache(len(BANDS))  # so that the shards share one unpacked cohort
def _taking_enrolments(model: Model, band: Band) -> Model:
    systems = {name: _AlreadyEnrolled(each.system, each.cohort) for name, each in model.bands[band].systems.items()}
    return replace(model, bands={band: replace(model.bands[band], systems=systems)})


def _shards(stamps: Sequence[Stamp]) -> list[Shard]:
    """Split by the hash in each file's name, so that a change to one speaker leaves the other shards as they were."""
    n_shards = len(stamps) // SHARD_SIZE + 1
    shards: dict[int, list[Stamp]] = {}
    for stamp in stamps:
        shards.setdefault(zlib.crc32(os.fsencode(stamp[0])) % n_shards, []).append(stamp)
    return [tuple(each) for each in shards.values()]


class Search:
    """Keeps the speakers in memory between searches, and notices what any process has changed since."""

    def __init__(self, folder: StoreFolder) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._loaded: dict[tuple[Shard, Band], list[Lineup]] = {}  # by the questioned recording's band

    def forget(self, file: str) -> None:
        """Drop what is held of the speaker in a file."""
        with self._lock:
            self._loaded = {key: each for key, each in self._loaded.items() if all(s[0] != file for s in key[0])}

    def ranking(self, questioned: Voiceprint, model: Model) -> list[str]:
        """Everyone's name, from the highest unbounded ratio down."""

        def score(lineup: Lineup) -> np.ndarray:
            return lineup.log_ratios([questioned], all_pairs(len(lineup.known), 1))[1]

        if not (lineups := self._lineups(model, model.band_for([questioned]))):
            return []
        for band in {band for lineup in lineups for band in lineup.model.bands}:
            questioned.in_band(band)  # once, before the threads would each start on it
        names = [each.name for lineup in lineups for each in lineup.known]
        return [names[index] for index in np.argsort(-np.concatenate(list(thread_map(score, lineups))), kind="stable")]

    def _lineups(self, model: Model, band: Band) -> list[Lineup]:
        with self._lock:
            shards = _shards(self._folder.stamps())
            self._loaded = {key: each for key, each in self._loaded.items() if key[0] in shards}
            missing = [shard for shard in shards if (shard, band) not in self._loaded]
            found = thread_map(lambda shard: self._load(shard, model, band), missing)
            for shard, lineups in zip(missing, track(found, "Loading speakers", len(missing)), strict=True):
                self._loaded[shard, band] = lineups
            return [lineup for shard in shards for lineup in self._loaded[shard, band]]

    def _load(self, shard: Shard, model: Model, questioned_band: Band) -> list[Lineup]:
        """A lineup for each band in which some of these speakers are compared. No other band is read."""
        known: dict[Band, list[Voiceprint]] = {}
        unprepared: dict[str, Representations] = {}
        for stamp in shard:
            with suppress(FileNotFoundError), open_speaker(self._folder.file(stamp), model) as file:
                bare = file.without_statistics
                band = model.band_for([bare]) if questioned_band == "wide" else "narrow"
                unprepared[bare.name] = file.part(SEARCH, band)
                known.setdefault(band, []).append(replace(bare, in_band=partial(_look_up, unprepared, bare.name)))
        lineups = [Lineup(_taking_enrolments(model, band), voiceprints) for band, voiceprints in known.items()]
        for band, lineup in zip(known, lineups, strict=True):
            lineup.prepare(band)
        unprepared.clear()  # the lineups now have their own copy
        return lineups


def _look_up(enrolments: dict[str, Representations], name: str, _: Band) -> Representations:
    return enrolments[name]
