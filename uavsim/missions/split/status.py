"""The final statuses of a reading, as `readings.csv` and the summary name them."""

STATUS_NAMES = ("exited", "served", "lost", "unfinished")
EXITED, SERVED, LOST, UNFINISHED = range(len(STATUS_NAMES))
