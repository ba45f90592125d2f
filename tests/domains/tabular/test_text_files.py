"""Bytes as text. The oracle is the text that Python's own codecs encoded."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.domains.tabular.text_files import file_text


def read(content, encoding=None):
    Path("file").write_bytes(content)
    return file_text(Path("file"), encoding, "encoding")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("aZ1,;\n\t éÉüß±×°€εΔ≤Я猫😀", max_size=12), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_taken_for_anything_else(text, encoding):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "text", ["é", "±\n", "ÀÉÎ", "“x”,1", "model,fgsm\nMüller,1\n", "a,1\n" * 5000 + "café,2"], ids=len
)
def test_windows_1252_is_read_and_the_key_is_named(text, caplog):
    assert read(text.encode("cp1252")) == text
    assert "encoding=" in caplog.text


@pytest.mark.parametrize(("text", "encoding"), [("犬、猫", "shift_jis"), ("кот", "cp1251"), ("cat", "utf-16-le")])
def test_a_named_encoding_is_used(text, encoding):
    assert read(text.encode(encoding), encoding) == text


@pytest.mark.parametrize(
    ("content", "encoding"), [("犬、猫".encode("shift_jis"), None), (b"caf\xe9", "utf-8"), (b"c\0a\0t\0", None)]
)
def test_bytes_that_do_not_fit_are_refused_and_never_replaced(content, encoding):
    with pytest.raises(ValueError, match="encoding="):
        read(content, encoding)
