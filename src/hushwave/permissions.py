"""File permissions that give an output no readers beyond those of other files."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_ACL_ATTRIBUTE = "system.posix_acl_access"
_GROUP, _OTHER = 0o070, 0o007


def _read_acl(path: Path) -> bytes | None:
    try:
        return os.getxattr(path, _ACL_ATTRIBUTE)
    except (AttributeError, OSError):  # No ACL, or no ACLs on this system.
        return None


def _compute_allowed_mode(reference: Path, output: Path, group_id: int, acl: bytes | None) -> int:
    """Return the mode bits that give nobody access to `output` who has none to `reference`."""
    reference, output_directories = reference.resolve(), output.resolve().parents
    allowed = 0o777
    for path in (
        reference,
        *(each for each in reference.parents if each not in output_directories),
    ):
        status = path.stat()
        group, other = status.st_mode >> 3 & 7, status.st_mode & 7
        if path != reference:  # A directory grants everything or nothing, by its search bit.
            group, other = 7 * (group & 1), 7 * (other & 1)
        if (own_acl := _read_acl(path)) != acl and (own_acl or acl):
            # With an ACL, the group bits are a mask for named users, some of whom may be denied.
            group, other = (0, 0) if own_acl else (group & other, other)
        if status.st_gid != group_id:  # The members of each group are others to the other file.
            group = other = group & other
        allowed &= 0o700 | group << 3 | other
    return allowed


def restrict_permissions(
    path: Path, default_mode: int, source: Path | None, replaced: Path | None
) -> None:
    """Set the owner, group, ACL and mode of the new file at `path`.

    Args:
        path: The new file, which only its owner can read so far.
        default_mode: The mode that the umask gives a new file.
        source: The file that its content comes from. It gains no readers.
        replaced: The file that it replaces, whose owner and mode it takes. It gains no readers.
    """
    template, acl = replaced or source, None
    mode = stat.S_IMODE(replaced.stat().st_mode) & 0o777 if replaced else default_mode
    if template and os.name == "posix":
        status = template.stat()
        is_group_relevant = replaced or (status.st_mode & _GROUP) >> 3 != status.st_mode & _OTHER
        with suppress(OSError):  # Allowed for members of the group.
            os.chown(path, -1, status.st_gid if is_group_relevant else -1)
        with suppress(OSError):
            if template_acl := _read_acl(template):
                os.setxattr(path, _ACL_ATTRIBUTE, template_acl)
        acl = _read_acl(path)  # The template's, or one inherited from the directory.
        for reference in filter(None, (source, replaced)):
            allowed = _compute_allowed_mode(reference, path, path.stat().st_gid, acl)
            if replaced:  # Whoever may read keeps the other permissions that they had.
                allowed |= _GROUP * (allowed & stat.S_IRGRP > 0) | _OTHER * (
                    allowed & stat.S_IROTH > 0
                )
            mode &= allowed
    with suppress(OSError):  # FAT and some network file systems have no modes.
        path.chmod(mode)
    if replaced and os.name == "posix":
        with suppress(OSError):  # Allowed for root.
            os.chown(path, replaced.stat().st_uid, -1)
