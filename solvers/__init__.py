"""The built-in solvers. Like third-party ones, they register through entry points and import only `uavsim.problems`.

A solver imports slow libraries when it is constructed, so that listing solvers is fast and `solve_s` excludes imports.
"""
