"""Searching for the fastest way to run a model on this machine, within an error."""
