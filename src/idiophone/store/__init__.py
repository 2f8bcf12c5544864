"""Enrolled speakers: their files on disk, the search among them, and audio that arrives in chunks."""
