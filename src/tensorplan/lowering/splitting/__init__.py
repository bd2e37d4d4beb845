"""Where a main graph may be cut between two engines, and the subsets that result."""
