"""What controllers see and return: observations, limits, the look-ahead model and actions."""
