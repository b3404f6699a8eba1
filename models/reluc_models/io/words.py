"""The words that `read` takes. They stand apart so that the command line can know them without loading numpy."""

from typing import Literal

Format = Literal[
    "csv", "parquet", "npy", "npz", "json", "formula", "onnx", "sddp", "msppy", "sarsop", "alpha", "ine", "mpt"
]
Combine = Literal["max", "min"]

# The arrays of an .npz file that hold its names. A plainer word could be one that a user's file has for other data.
NPZ_INPUTS = "reluc_inputs"
NPZ_OUTPUTS = "reluc_outputs"

# The other columns, or arrays, of a saved table of pieces. A plainer word could be the name of an input.
NUMBER_COLUMN = "reluc_number"
ACTION_COLUMN = "reluc_action"
OUTPUT_COLUMN = "reluc_output"
POSITION_COLUMN = "reluc_output_position"  # Only where the outputs' names are not in natural order.
MAX_GROUP_COLUMN = "reluc_max_group"  # In place of the groups, for a min of maxima.
NOTE_COLUMN = "reluc_note"
SAME_NOTE = "same"  # In a table, an output's first row has its note, and its other rows have this.
