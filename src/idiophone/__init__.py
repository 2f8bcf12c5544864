"""Speaker verification, phone by phone, with calibrated likelihood ratios."""
