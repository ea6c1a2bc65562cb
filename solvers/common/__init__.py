"""Data structures and compiled routines that several solvers share."""
