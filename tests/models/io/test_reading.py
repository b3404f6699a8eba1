"""The table of formats."""

import subprocess
import sys
from typing import get_args

from reluc_models.io.reading import FORMATS
from reluc_models.io.words import Format


def test_every_format_has_a_reader():
    assert tuple(FORMATS) == get_args(Format)


def test_the_words_need_no_numpy():
    script = "import sys, reluc_models.io.words; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
