"""Training the phone-state recogniser."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from idiophone.core.alignment import ARPABET, N_STATES
from idiophone.networks.architectures import PhoneNetwork
from idiophone.networks.examples import BYTE_OFFSET, BYTE_SCALE, PhoneExamples
from idiophone.networks.fitting import Schedule, crops, export, fit, with_blanks
from idiophone.networks.labels import SILENCE, UNLABELLED

BATCH, CROP_FRAMES = 32, 300


def phone_loop(labels: Iterable[np.ndarray]) -> dict[str, list]:
    """Count what the search needs: state priors, the chance of staying in a state, and a phone bigram."""
    moves = np.zeros((SILENCE + 1, SILENCE + 1))
    for states in labels:
        known = (states[:-1] != UNLABELLED) & (states[1:] != UNLABELLED)
        np.add.at(moves, (states[:-1][known], states[1:][known]), 1)
    visits = moves.sum(axis=1) + 2
    bigram = moves[np.ix_([*range(N_STATES - 1, SILENCE, N_STATES), SILENCE], range(0, SILENCE + 1, N_STATES))] + 0.5
    bigram[-1, -1] = 0.5  # silence after silence is a stay
    tables = {
        "log_priors": visits / visits.sum(),
        "log_stays": (moves.diagonal() + 1) / visits,
        "log_bigram": bigram / bigram.sum(axis=1, keepdims=True),
    }
    return {"inventory": list(ARPABET), **{name: np.log(table).round(3).tolist() for name, table in tables.items()}}


def train_phone_network(examples: PhoneExamples, loop: dict[str, list], schedule: Schedule, checkpoint: Path) -> bytes:
    """The ONNX file of a recogniser, with its phone loop inside."""
    torch.manual_seed(0)
    network = PhoneNetwork()
    tables = [torch.from_numpy(each) for each in examples]

    def loss_at(_: int) -> torch.Tensor:
        rows = torch.randint(len(examples.inputs), (BATCH,))
        inputs, states = crops([table[rows] for table in tables], CROP_FRAMES)
        with schedule.precision():
            scores = network(with_blanks(inputs / BYTE_SCALE - BYTE_OFFSET)[:, None]).flatten(0, 1)
        return functional.cross_entropy(scores.float(), states.long().flatten(), ignore_index=UNLABELLED)

    fit(network, loss_at, schedule, checkpoint)
    return export(network, {"phone_loop": json.dumps(loop)})
