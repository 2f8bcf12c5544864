"""The kinds of simulated channel. Recipes name them without importing the simulation, which is slow to load."""

from typing import Literal, get_args

Channel = Literal["microphone", "noise", "room", "telephone"]
CHANNELS: tuple[Channel, ...] = get_args(Channel)
