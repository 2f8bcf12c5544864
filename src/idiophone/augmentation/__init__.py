"""Simulated rooms, noises, microphones, codecs and voices, for training."""
