"""Settings of the whole test session."""

import gc

gc.set_threshold(50_000, 10, 100)  # collections of the imported libraries' many objects would take a tenth of the time
