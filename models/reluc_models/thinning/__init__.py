"""Pruning to an error: keeping only some of the pieces that win, with a certificate for what the others added.

thinner.py is the way in. It shares the error among a program's maxima, and subsets.py chooses the pieces of each.
"""
