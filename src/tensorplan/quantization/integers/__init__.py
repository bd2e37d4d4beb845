"""Whole graphs on integers, planned on specs. Each format's encoder writes the plan."""
