"""The one diagonal Gaussian mixture engine under every system."""
