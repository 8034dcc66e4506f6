"""Training. docs/training.md describes the method."""
