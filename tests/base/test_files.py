import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guard.base.files import append_lines, lines_backwards, read_bytes, replace_file


def test_a_torn_line_does_not_cost_the_next(tmp_path):
    (tmp_path / "log").write_text('{"a":1}\n{"b":')
    append_lines(str(tmp_path / "log"), ['{"c":3}'])
    assert (tmp_path / "log").read_text().splitlines() == ['{"a":1}', '{"b":', '{"c":3}']


def test_nothing_is_appended_through_a_link(tmp_path):
    (tmp_path / "log").symlink_to(tmp_path / "victim")
    with pytest.raises(OSError, match="link"):
        append_lines(str(tmp_path / "log"), ["x"])
    assert not (tmp_path / "victim").exists()


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"):
        read_bytes(str(tmp_path / "pipe"))


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (tmp_path / "file").touch(0o600)
    replace_file(str(tmp_path / "file"), b"new")
    assert [(path.read_text(), path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("new", 0o600)]


@given(st.lists(st.sampled_from([0, 1, 70, 65535, 65536, 200_000]), min_size=1, max_size=6))
def test_lines_come_backwards_with_their_offsets(tmp_path_factory, lengths):
    path = tmp_path_factory.getbasetemp() / "lines"
    lines = [bytes([65 + index]) * length for index, length in enumerate(lengths)]
    path.write_bytes(b"\n".join(lines))
    offsets = [sum(lengths[:index]) + index for index in range(len(lines))]
    assert list(lines_backwards(str(path))) == list(zip(offsets, lines, strict=True))[::-1]
