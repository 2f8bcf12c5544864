"""Records and small tools that every stage shares."""
