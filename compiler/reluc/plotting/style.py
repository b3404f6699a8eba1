"""The colours that the pictures share."""

INK = "#16425b"  # The envelope or the network.
ACCENT = "#d9730d"  # What it is compared with, or what should stand out.
FAINT = "#b8c4cc"
GREEN = "#8fbf9f"
SHADES = "GnBu"  # A colour map, for values and cells.
SIGNED_SHADES = "RdBu_r"  # One that is white at 0, for errors.
