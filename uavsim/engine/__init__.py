"""The discrete-event engine: a SimPy environment over a compiled kernel of processors and radios."""
