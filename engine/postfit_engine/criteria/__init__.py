"""Information criteria and leave-one-out."""
