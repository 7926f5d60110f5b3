"""``tensoralg bench``: time tensoralg beside its peers, each in a process of its own."""
