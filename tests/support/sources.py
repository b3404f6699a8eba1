"""The source files of the three packages."""

from support.samples import ROOT

PACKAGES = {"reluc_runtime": "runtime", "reluc_models": "models", "reluc": "compiler"}  # Lowest first.
MODULES = {
    ".".join(path.relative_to(ROOT / folder).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in PACKAGES.values()
    for path in sorted((ROOT / folder).rglob("*.py"))
}
