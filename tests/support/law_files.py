"""A small control law, as the files that hold one."""

import numpy as np

GAIN = np.array([2.0, -0.5])

# Three slabs along GAIN, within |x| <= 10. u0 is clip(GAIN @ x, -1, 1); u1 jumps where u0 saturates; u2 is x0 + 3.
BOX = np.vstack([np.eye(2), -np.eye(2)])
H = np.vstack([GAIN, BOX, GAIN, -GAIN, BOX, -GAIN, BOX])
LIMITS = np.array([-1, *[10] * 4, 1, 1, *[10] * 4, -1, *[10] * 4], float)
SIZES = np.array([5, 6, 5])
F = np.array([[[0, 0], [0, 0], [1, 0]], [GAIN, [0, 0], [1, 0]], [[0, 0], [0, 0], [1, 0]]])
G = np.array([[-1, 0, 3], [0, 5, 3], [1, 0, 3]], float)


def continuous_outputs(X):
    return np.column_stack([(X @ GAIN).clip(-1, 1), X[:, 0] + 3])


def save_npz(path, dtype=np.float64):
    arrays = {"H": H, "h": LIMITS, "F": F, "g": G}
    np.savez(path, offsets=SIZES.cumsum() - SIZES, **{name: array.astype(dtype) for name, array in arrays.items()})


def c_table(name, values, kind="float", style="{:.7e}"):
    entries = ",\t".join(style.format(value) for value in np.ravel(values))
    return f"static {kind} {name}[] = {{\n{entries} }};\n\n"


def mpt_text():
    """As MPT3's toC lays it out."""
    return (
        "/* A controller. */\n#define MPT_NR 3\n#define MPT_DOMAIN 2\n#define MPT_RANGE 3\n#define MPT_ABSTOL 1e-08\n\n"
        + c_table("MPT_A", H)
        + c_table("MPT_B", LIMITS)
        + c_table("MPT_NC", SIZES, "int", "{}")
        + c_table("MPT_F", F)
        + c_table("MPT_G", G)
    )
