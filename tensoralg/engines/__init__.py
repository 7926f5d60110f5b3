"""The routes that run a step, and the executors that run a program."""
