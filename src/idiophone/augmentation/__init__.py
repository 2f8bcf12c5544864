"""Simulated rooms, noises, microphones and codecs, for training."""
