"""How a user's words enter C: a file's name as an identifier, and any text inside a comment."""

import json
import re
from pathlib import Path

from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import PathLike

KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
    concept const const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else
    enum explicit export extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
    main std linux unix i386 defined
"""
# Each of these also comes with the suffix of a type, as in `expf`, and many with the `c` of complex numbers.
MATHEMATICS = """
    abs acos acosh arg asin asinh atan atan2 atanh cbrt ceil conj copysign cos cosh drem erf erfc exp exp10 exp2 expm1
    fabs fdim finite floor fma fmax fmaximum fmin fminimum fmod frexp gamma hypot ilogb imag isinf isnan j0 j1 jn ldexp
    lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter nextdown nexttoward nextup
    pow pow10 proj real remainder remquo rint round roundeven scalb scalbln scalbn signbit significand sin sincos sinh
    sqrt tan tanh tgamma trunc y0 y1 yn
"""
# What the C library defines, and what POSIX adds that a compiler or a common header knows.
LIBRARY = """
    abort access alarm aligned_alloc alloca asctime assert at_quick_exit atexit atof atoi atol atoll bcmp bcopy brk
    bsearch btowc bzero calloc chdir clearerr clock close complex ctime daylight dcgettext dgettext difftime div dup
    environ errno exit fclose feof ferror fflush ffs ffsl ffsll ffsimax fgetc fgetpos fgets fileno fopen fork fpclassify
    fputc fputs fread free freopen fseek fsetpos fstat ftell fwrite getc getchar getenv getline getpid gets gettext
    gmtime imaginary imaxabs imaxdiv index kill labs ldiv link llabs lldiv localeconv localtime longjmp lseek malloc
    mblen mbstowcs mbtowc mktime mmap nice noreturn offsetof open pause perror pipe poll posix_memalign putc putchar
    puts qsort quick_exit raise rand random read realloc remove rename rewind rindex sbrk select setbuf setjmp setlocale
    setvbuf signal signgam sleep srand srandom stat stderr stdin stdout stpcpy stpncpy sync system time times timezone
    tmpfile tmpnam toascii tolower toupper towlower towupper ungetc unlink unreachable wait wctomb write
    fwide iswctype jmp_buf math_errhandling mbrlen mbrtowc mbsinit mbsrtowcs towctrans wcrtomb wcsrtombs wcstombs wctob
    wctrans BUFSIZ CLOCKS_PER_SEC EDOM EILSEQ EOF ERANGE FILE HUGE_VAL I INFINITY NAN NULL WEOF
"""
LIBRARY_FAMILIES = (
    rf"c?({'|'.join(MATHEMATICS.split())})(f|l|[fd]\d+x?)?(_r)?",
    r"isw?(alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit)",
    r"is(finite|normal|unordered|greater|less)(equal|greater)?",
    r"(str|wcs|w?mem)n?(casecmp|cat|r?chr|cmp|coll|[cp]?cpy|c?spn|dup|error|fmon|ftime|len|move|pbrk|sep|set|str|xfrm)",
    r"(str|wcs)to(d|f|k|ld|u?ll?|[iu]max)",
    r"v?(as|d|f|s|sn)?w?(printf|scanf)",
    r"fe(clear|get|hold|raise|set|test|update)(env|except|exceptflag|round)",
    r"exec[lv][ep]?|va_(arg|copy|end|list|start)|\w+_(t|unlocked)",
    r"(f|un)?(get|put)w(c|s|char)",
    r"(U?INT|SIZE|PTRDIFF|WINT|[SUW]?CHAR|U?SHRT|U?L?LONG|RAND)\w*_(MAX|MIN|C|WIDTH|BIT)",
    r"(EXIT|FE|FLT|FP|L?DBL|LC|SEEK|SIG)_[A-Z0-9_]+|M_PI",
)
# A header of one of these names would hide the system's own, once its folder is on the include path.
HEADERS = """
    alloca assert complex ctype endian errno features fenv float inttypes iso646 limits locale malloc math memory setjmp
    signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string strings tgmath threads time
    uchar unistd wchar wctype
"""


def function_name(path: PathLike) -> str:
    """The name of the entry point, which is the file's own as far as C allows.

    >>> function_name("out/law.c"), function_name("my law-2.c"), function_name("2dof.c"), function_name("θ.c")
    ('law', 'my_law_2', 'law_2dof', 'u03b8')
    """
    stem = Path(path).stem
    in_ascii = re.sub(r"[^\x00-\x7f]", lambda letter: f"u{ord(letter[0]):04x}", stem)
    name = re.sub(r"[^A-Za-z0-9]+", "_", in_ascii).strip("_")  # C and C++ reserve the other uses of underscores.
    if not name[:1].isalpha():
        name = f"law_{name}".rstrip("_")
    is_listed = name in KEYWORDS.split() or name in LIBRARY.split() or stem.lower() in HEADERS.split()
    if is_listed or re.fullmatch("|".join(LIBRARY_FAMILIES), name):
        raise Error(
            f"cannot write {path}: its function and header are named after it, and C or C++ already uses the name "
            f"{name}; choose another, such as {name}_law.c"
        )
    return name


def quoted(text: str) -> str:
    r"""The text as a JSON string that can neither end a comment, nor start one, nor join two lines.

    >>> print(quoted("km/h"), quoted("a*/b??/"))
    "km/h" "a\u002a/b\u003f?/"
    """
    return re.sub(r"\*(?=/)|(?<=/)\*|\?(?=\?)", lambda mark: f"\\u{ord(mark[0]):04x}", json.dumps(text))
