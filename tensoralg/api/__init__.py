"""The public functions: they check arguments, look up a bound call and run it."""
