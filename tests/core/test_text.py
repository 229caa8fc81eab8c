import pytest

from batch.core.text import encoding_of, printable


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "cp1252") for text in ("España", "£5", "naïve", "20°C ½", "José Muñoz,Málaga\nSøren,Århus")),
        ("Jiří Dvořák,Plzeň\nKateřina Černá,České Budějovice", "cp1250"),
        ("Москва", "cp1251"),
        ("北京", "gbk"),
        ("\x1b[31mred\x1b[0m", "utf-8"),
    ],
)
def test_short_texts_are_decoded_as_written(text, encoding):
    text = f"1,{text}\n"
    data = text.encode(encoding)
    assert data.decode(encoding_of(data)) == text


def test_a_plain_file_can_take_any_new_text():
    assert encoding_of(b"plain") == encoding_of(b"") == "utf-8"


def test_printable_text_drives_no_terminal_and_no_ci_runner():
    shown = printable("a\x1b[2Jb\rc\u202ed\n  ::error::x ##[error]y std::vector")
    assert shown == "a\\x1b[2Jb\\rc\\u202ed\n  :\\:error::x ##\\[error]y std::vector"
