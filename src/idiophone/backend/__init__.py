"""From the scores of each phone to a likelihood ratio: normalisation, fusion and calibration."""
