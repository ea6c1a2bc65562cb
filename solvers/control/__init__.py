"""Flight controllers. They command `velocity_mps`, and leave the other actions unchanged."""
