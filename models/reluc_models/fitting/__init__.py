"""Fitting convex, concave and difference-of-convex envelopes to data.

A model is one term, or one term less a second, and a term is a max or a log-sum-exp of pieces. The weights are an
array of shape (terms, pieces, d + 1), with the intercepts last.

`data` holds the standardised rows. `starts` guesses weights, `partition` improves them for a max, and `soft` for a
log-sum-exp. `search` runs those from several starts and chooses the number of pieces. `fit` is the way in.
"""
