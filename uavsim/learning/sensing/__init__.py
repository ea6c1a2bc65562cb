"""On-board sensing: recordings, preprocessing, and the networks based on DeepSense."""
