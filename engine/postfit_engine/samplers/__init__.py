"""Ways to draw from a model's posterior. `choice` picks one by the model's structure."""
