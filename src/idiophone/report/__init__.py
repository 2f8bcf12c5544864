"""Words, plots and pages for people."""
