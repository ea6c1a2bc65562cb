"""The control loop: observations, controllers, and the actions that they return."""
