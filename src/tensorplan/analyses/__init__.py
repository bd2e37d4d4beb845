"""Questions about a graph's structure that several passes ask. Each is answered here, once."""
