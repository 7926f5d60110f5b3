"""The ``tensoralg`` command."""
