"""Writes the reference to build/reference/html. Fails on a warning, and on a public name without a comment.

Doxygen lists inherited members only if it may see the base, and so cannot leave out all of trainkern::detail.
A first run therefore finds those bases, and the second leaves out the rest.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

TOP = Path(__file__).resolve().parents[2]
OUTPUT = TOP / "build/reference"
KINDS = "class", "struct", "concept", "namespace"
Compounds = dict[str, Element]  # by Doxygen's id


def doxygen(*settings: str) -> None:
    configuration = "\n".join(["@INCLUDE = cmake/reference/Doxyfile", *settings, ""])
    if subprocess.run(["doxygen", "-"], input=configuration, text=True, cwd=TOP).returncode != 0:
        sys.exit("reference: Doxygen has failed or warned")


def read_compounds() -> Compounds:
    files = (file for kind in KINDS for file in OUTPUT.glob(f"xml/{kind}*.xml"))
    found = {file.stem: ElementTree.parse(file).getroot()[0] for file in files}
    return {key: compound for key, compound in found.items() if name_of(compound).startswith("trainkern")}


def name_of(compound: Element) -> str:
    return compound.findtext("compoundname", "")


def is_public(compound: Element) -> bool:
    return "::detail" not in name_of(compound) and compound.get("prot", "public") == "public"


def with_bases(key: str, compounds: Compounds) -> Iterator[str]:
    """Also the classes that a base holds."""
    yield key
    for tag in "basecompoundref", "innerclass":
        for other in compounds[key].findall(f"{tag}[@prot='public']"):
            if other.get("refid") in compounds and compounds[key].get("kind") != "namespace":
                yield from with_bases(other.attrib["refid"], compounds)


def hidden_names(compounds: Compounds) -> Iterator[str]:
    shown = {
        base for key, each in compounds.items() if is_public(each) for base in with_bases(key, compounds)
    }
    for key, compound in compounds.items():
        name = name_of(compound)
        if key in shown:
            continue
        if compound.get("kind") == "namespace" and any(
            name_of(compounds[each]).startswith(name) for each in shown
        ):
            yield from (f"{name}::{member.findtext('name')}" for member in compound.iter("memberdef"))
        else:
            yield name


def undocumented_names(compounds: Compounds) -> set[str]:
    """Of classes, and of what a namespace holds. One comment serves all overloads."""
    documented: dict[str, bool] = {}
    for compound in filter(is_public, compounds.values()):
        name = name_of(compound)
        entries = [(name, compound)]
        if compound.get("kind") == "namespace":
            entries = [
                (f"{name}::{member.findtext('name')}", member) for member in compound.iter("memberdef")
            ]
        for entry_name, entry in entries:
            documented[entry_name] = (
                documented.get(entry_name) or entry.find("briefdescription/para") is not None
            )
    return {name for name, has_comment in documented.items() if not has_comment}


def main() -> None:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    doxygen("GENERATE_HTML = NO", "GENERATE_XML = YES", "WARNINGS = NO", "WARN_IF_DOC_ERROR = NO")
    compounds = read_compounds()
    doxygen("EXCLUDE_SYMBOLS = " + " ".join(f'"{name}"' for name in sorted(set(hidden_names(compounds)))))
    if missing := undocumented_names(compounds):
        sys.exit(f"reference: these have no comment: {', '.join(sorted(missing))}")
    print(f"The reference is {OUTPUT / 'html/index.html'}")


if __name__ == "__main__":
    main()
