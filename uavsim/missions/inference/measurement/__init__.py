"""Measurement of a network on this machine: its layer times, and the accuracy of its codecs, exits and variants."""
