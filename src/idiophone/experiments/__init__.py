"""Training, scoring, fusing and measuring many systems on one corpus, from one recipe file."""
