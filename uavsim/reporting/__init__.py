"""Plots for papers and the HTML report, generated only from result files."""
