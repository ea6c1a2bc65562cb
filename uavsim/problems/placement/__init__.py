"""The layer placement problem, its evaluator and its file format."""
