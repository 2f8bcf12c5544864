"""Training of the two shipped networks. Only this folder needs torch."""
