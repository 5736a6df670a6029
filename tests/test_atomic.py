"""Outputs appear atomically, gain no readers, and are written through links."""

import io
import os
import struct
from pathlib import Path

import pytest
from support import make_noisy_speech, write_audio

from hushwave.atomic import open_output, remove_partial_files
from hushwave.media.byte_io import is_seekable

ACL_ATTRIBUTE = "system.posix_acl_access"
OTHER_ID = 54_321
require_root = pytest.mark.skipif(os.geteuid() != 0, reason="chown requires root")


@pytest.fixture(autouse=True)
def _default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def create_file(path, mode, owner_id=-1, group_id=-1):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"old content")
    os.chown(path, owner_id, group_id)
    path.chmod(mode)
    return path


def write_output(path, source=None, content=b"new"):
    with open_output(path, overwrite=True, source=source) as file:
        assert os.fstat(file.fileno()).st_mode & 0o077 == 0
        file.write(content)
    return path.stat()


def get_mode(status):
    return status.st_mode & 0o777


@pytest.mark.parametrize(
    ("source_mode", "replaced_mode", "expected"),
    [
        *((0o644, None, 0o644), (0o640, None, 0o640), (0o400, None, 0o600), (0o777, None, 0o644)),
        *((0o644, 0o600, 0o600), (0o600, 0o644, 0o600), (0o644, 0o664, 0o664)),
    ],
)
def test_output_mode_adds_no_readers(tmp_path, source_mode, replaced_mode, expected):
    if replaced_mode:
        create_file(tmp_path / "b", replaced_mode)
    assert (
        get_mode(write_output(tmp_path / "b", create_file(tmp_path / "a", source_mode))) == expected
    )


@require_root
def test_output_takes_group_of_input(tmp_path):
    status = write_output(tmp_path / "b", create_file(tmp_path / "a", 0o640, group_id=OTHER_ID))
    assert (get_mode(status), status.st_gid) == (0o640, OTHER_ID)


@require_root
def test_group_loses_access_if_chown_fails(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    source = create_file(tmp_path / "a", 0o640, group_id=OTHER_ID)
    monkeypatch.setattr(os, "chown", refuse)
    assert get_mode(write_output(tmp_path / "b", source)) == 0o600


@require_root
def test_replaced_file_keeps_owner_and_group(tmp_path):
    create_file(tmp_path / "b", 0o640, OTHER_ID, OTHER_ID)
    status = write_output(tmp_path / "b", create_file(tmp_path / "a", 0o644))
    assert (get_mode(status), status.st_uid, status.st_gid) == (0o640, OTHER_ID, OTHER_ID)


def test_input_in_private_directory_gives_private_output(tmp_path):
    source = create_file(tmp_path / "private/a", 0o644)
    source.parent.chmod(0o700)
    assert get_mode(write_output(tmp_path / "b", source)) == 0o600
    assert get_mode(write_output(source.with_name("b"), source)) == 0o644


def test_acl_mask_does_not_become_group_access(tmp_path):
    source, undefined = create_file(tmp_path / "a", 0o600), 2**32 - 1
    # The owner, one named user, the owning group (no access), the mask, and others.
    entries = [(1, 6, undefined), (2, 4, os.getuid()), (4, 0, undefined), (16, 4, undefined)]
    entries.append((32, 0, undefined))
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in entries)
    try:
        os.setxattr(source, ACL_ATTRIBUTE, acl)
    except (AttributeError, OSError):
        pytest.skip("the file system has no POSIX ACLs")
    write_output(tmp_path / "b", source)
    assert os.getxattr(tmp_path / "b", ACL_ATTRIBUTE) == acl


@pytest.mark.parametrize("content", [b"new", b"longer than the old content"])
@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_output_is_written_through_link(tmp_path, create_link, content):
    target = create_file(tmp_path / "other/target", 0o600)
    create_link(link := tmp_path / "link", target)
    assert get_mode(write_output(link, content=content)) == 0o600
    assert link.samefile(target)
    assert target.read_bytes() == content
    assert not list(tmp_path.rglob(".*"))


def test_concurrent_writers_do_not_disturb_each_other(tmp_path):
    with open_output(tmp_path / "b", overwrite=True) as first:
        first.write(b"first")
        remove_partial_files([tmp_path / "b"])
        write_output(tmp_path / "b")
    assert (tmp_path / "b").read_bytes() == b"first"


def test_output_created_meanwhile_is_not_replaced(tmp_path):
    with pytest.raises(FileExistsError), open_output(tmp_path / "b", overwrite=False):
        (tmp_path / "b").write_bytes(b"other")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"other"]


def test_pipe_that_claims_to_be_seekable_is_not():
    class WindowsPipe(io.FileIO):
        def seekable(self):
            return True

    descriptors = os.pipe()
    with WindowsPipe(descriptors[0]) as reader, WindowsPipe(descriptors[1], "w") as writer:
        assert not is_seekable(reader)
        assert not is_seekable(writer)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="lists open files through /proc")
def test_input_is_closed_before_it_is_replaced(enhancer, tmp_path, monkeypatch):
    """Windows cannot replace a file that is open."""

    def replace(self, target):
        open_paths.extend(os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
        os.replace(self, target)

    source, open_paths = write_audio(tmp_path / "a.wav", make_noisy_speech(seconds=1)), []
    monkeypatch.setattr(Path, "replace", replace)
    enhancer.enhance_file(source, source, overwrite=True)
    assert open_paths
    assert str(source) not in open_paths
