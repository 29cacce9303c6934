import gzip

import pytest

import patterned as pt
from patterned.util import open_text, replace_file


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_opens_as_it_was_saved(tmp_path, encoding, pack):
    (path := tmp_path / "a").write_bytes(pack("1 é\r\n2\r3\n".encode(encoding)))
    with open_text(path, "a") as file:
        assert file.read() == "1 é\n2\n3\n"


def test_damage_is_named(tmp_path):
    for data, words in (b"caf\xe9 au lait", "not utf-8 text"), (gzip.compress(b"some text")[:-9], "damaged gzip"):
        (path := tmp_path / "a").write_bytes(data)
        with pytest.raises(pt.FormatError, match=f"menu is .*{words}"), open_text(path, "menu") as file:
            file.read()


def test_a_replaced_file_keeps_its_mode_and_leaves_no_draft(tmp_path):
    replace_file(path := tmp_path / "a", b"old")
    path.chmod(0o640)
    replace_file(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (b"new", 0o640, [path])
