"""The C code of the Multi-Parametric Toolbox."""

import gzip
import re

import numpy as np
import pytest

import reluc
from support.law_files import c_table, continuous_outputs, mpt_text

TEXT = mpt_text()
ROUTINE = """static unsigned long law(float *X, float *U) {
    nc = MPT_NC[ireg];
    if ((hx - MPT_B[abspos + ic]) > MPT_ABSTOL) { U[iu] = U[iu] + MPT_G[ireg * MPT_RANGE + iu]; }
}"""


def renamed(text, **names):
    return re.sub(r"MPT_(\w+)", lambda match: "MPT_" + names.get(match[1], match[1]), text)


SAME_LAW = {
    "as written": TEXT,
    "with its routine": TEXT + ROUTINE,
    "Latin-1": "/* Tak\xe1cs: max(u) * 2\nbegin 3 */" + TEXT,
    "byte-order mark": "\xef\xbb\xbf" + TEXT.partition("\n")[2],
    "CRLF": TEXT.replace("\n", " // note\r\n"),
    "CR": TEXT.replace("\n", " // note\r"),
    "continued lines": TEXT.replace(",\t", ", \\\n").replace("MPT_NR 3", "MPT_NR \\\r\n3"),
    "no-break spaces from a web page": TEXT.replace("\t", "\xc2\xa0"),
    "for a microcontroller": TEXT.replace("static", "const").replace("[] =", "[] PROGMEM ="),
    "sized doubles": TEXT.replace("float", "double").replace("MPT_G[]", "MPT_G [MPT_NR * MPT_RANGE]"),
    "suffixes": re.sub(r"(e[-+]\d\d)", r"\1f", TEXT).replace("MPT_NR 3", "MPT_NR (3u)"),
    "trailing commas": TEXT.replace(" };", ",\n};"),
    "guards": f"#ifndef LAW_H\n#define LAW_H\nextern float MPT_A[];\n{TEXT}#endif\n",
    "old tables in comments": f"// #define MPT_NR 9\n/* {c_table('MPT_F', [1])} */{TEXT}",
    "tie-breaking": TEXT + c_table("MPT_HTB", np.ones(12)) + c_table("MPT_FTB", np.ones(6)) + "int B[] = {1};",
    "an infinite limit": TEXT.replace("1.0000000e+01", "Inf", 1),
    "exportToC": renamed(TEXT, A="H", B="K", DOMAIN="NX", RANGE="NU") + "#define MPT_TRACKING 2\n",
}


@pytest.mark.parametrize("variant", SAME_LAW)
def test_it_is_found_by_content_and_read(variant, tmp_path, rng):
    (tmp_path / "law.txt").write_bytes(SAME_LAW[variant].encode("latin-1"))
    X = rng.uniform(-2, 2, (50, 2))
    assert reluc.read(tmp_path / "law.txt", outputs=[0, 2])(X) == pytest.approx(continuous_outputs(X))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_header_saved_as_utf_16(encoding, tmp_path):
    (tmp_path / "law.h").write_text("\ufeff" + TEXT, encoding)
    assert reluc.read(tmp_path / "law.h", outputs="u0")([0.25, 0]) == 0.5


def test_gzip_and_a_comment_longer_than_what_detection_reads(tmp_path):
    (tmp_path / "law.h.gz").write_bytes(gzip.compress(f"/* {'word ' * 20_000} */{TEXT}".encode()))
    assert reluc.read(tmp_path / "law.h.gz", outputs="u0")([0.25, 0]) == 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("MPT_NR 3", "MPT_NR 4"), "MPT_NC has 3 numbers, but going by MPT_NR it should have 4"),
        (TEXT.replace("MPT_RANGE 3", "MPT_RANGE 1"), "MPT_F has 18 numbers"),
        (TEXT.replace("5,\t6,\t5", "5,\t5,\t5"), "MPT_A has 32 numbers"),
        (TEXT.replace("5,\t6,\t5", "-1,\t12,\t5"), "count of rows"),
        (TEXT.replace("MPT_NR 3", "MPT_NR N"), "whole number"),
        (TEXT[:-12], "cut short"),
        (TEXT[: TEXT.index("static float MPT_G")], "does not define MPT_G"),
        (TEXT.replace("5.0000000e+00", "NaN"), r"MPT_G\[4\] is nan"),
        (TEXT.replace("1.0000000e+01", "-Inf", 1), r"MPT_B\[1\] is -inf"),
        (TEXT.replace("5.0000000e+00", "2 * 2.5"), "'2 \\* 2.5' where a number"),
        (f"#if FAST\n{TEXT}#else\n{TEXT.replace('5.0000000e+00', '4')}#endif", "MPT_G in several ways"),
        (TEXT.replace("#define MPT_RANGE 3", "") + c_table("MPT_H", np.ones(12)), "quadratic"),
        (renamed(TEXT, A="ST"), "search tree"),
        ("int main(void) { return 2 * 3; }", "does not define MPT_NR"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, message, tmp_path):
    (tmp_path / "law.c").write_text(text)
    with pytest.raises(reluc.Error, match=message):
        reluc.read(tmp_path / "law.c", outputs=0)
