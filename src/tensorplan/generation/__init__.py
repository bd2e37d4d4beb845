"""Generating text with a language model: the memory that it takes, and how fast it goes.

`interface` finds a graph's tokens and cache, and `reading` sums the graph up as a `Decoder`. An
`Engine` prices a `Workload` on a device, and `planning` answers the user's question with it.
"""
