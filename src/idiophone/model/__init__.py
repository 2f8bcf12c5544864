"""A trained model: its folder, and the one path from recordings to ratios."""
