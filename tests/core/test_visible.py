import sys

import regex

from harness.core.visible import visible


def test_every_character_that_unicode_draws_as_nothing_is_shown_by_its_code():
    ignorable = regex.findall(r"\p{Default_Ignorable_Code_Point}", "".join(map(chr, range(sys.maxunicode + 1))))
    assert visible("".join(ignorable), keep="") == "".join(f"⟨U+{ord(each):04X}⟩" for each in ignorable)
