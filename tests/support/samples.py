"""Where the tests' files are, and texts that several tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = ROOT / "examples"
SAMPLES = ROOT / "tests" / "samples"
STORED = ROOT / "tests" / "stored"

SMALL_PROPERTY = """; two boxes, and a condition that mixes inputs and outputs
(declare-const X_0 Real)(declare-const X_1 Real)(declare-const Y_0 Real)(declare-const Y_1 Real)
(assert (or (and (>= X_0 -1) (<= X_0 -0.25) (<= Y_0 0.6))
            (and (>= X_0 0.5) (<= X_0 2) (or (>= Y_1 (+ X_1 0.5))))))
(assert (<= -1 X_1 1))
(assert (>= (* 2 Y_0) (- Y_1 1e-1)))"""
