"""Runs what does not fit in one piece: in slices, streamed through a GPU, or on a cluster."""
