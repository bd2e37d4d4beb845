"""Planning one block of memory, the arena, for all of a model's activations."""
