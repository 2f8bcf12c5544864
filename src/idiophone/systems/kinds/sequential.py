"""A mixture for each phone over whole tokens, each warped to one length and stacked into a long vector."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np

from idiophone.core.network import Network
from idiophone.core.settings import Count
from idiophone.features.front_end import FrontEnd
from idiophone.systems.mixtures import MixtureSettings, MixtureSystem
from idiophone.units.tokens import mean_state_lengths, token_vectors
from idiophone.units.view import Units, View
from idiophone.units.warps import Warp


class SequentialSettings(MixtureSettings, frozen=True):
    front_end: FrontEnd = FrontEnd(n_cepstra=36)
    n_components: Count = 1
    pooling: Literal["mean", "sum"] = "sum"
    warp: Warp = "average"


class Sequential(MixtureSystem):
    Settings = SequentialSettings

    @classmethod
    def train(cls, settings: SequentialSettings, views: Sequence[View], networks: Mapping[str, Network]) -> Self:
        inventory = views[0].alignment.inventory
        lengths = mean_state_lengths((view.alignment for view in views), len(inventory))
        system = cls(
            settings, inventory, {"state_lengths": np.ones_like(lengths) if settings.warp == "average" else lengths}
        )
        return system.with_backgrounds(system.fit_backgrounds(system.training_vectors(views)))

    def units(self, view: View) -> Units:
        features = view.features(self.settings.front_end)
        return token_vectors(features, view.alignment, self.parameters["state_lengths"], self.settings.warp)


SYSTEM = Sequential
