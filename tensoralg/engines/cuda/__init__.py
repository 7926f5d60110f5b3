"""Routes for arrays on an NVIDIA GPU."""
