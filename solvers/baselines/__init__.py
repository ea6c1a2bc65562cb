"""Simple placement heuristics and the baselines of the source papers."""
