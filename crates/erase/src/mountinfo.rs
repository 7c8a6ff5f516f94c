//! The kernel's table of mounts, parsed as bytes, because paths need not be UTF-8.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// One line of `/proc/PID/mountinfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Unique among current mounts; `statx` reports the same number.
    pub id: u64,
    /// The mount that this one sits on.
    pub parent_id: u64,
    /// The filesystem's device number, encoded like `st_dev`.
    pub device: u64,
    /// The folder of the filesystem that is mounted: `/`, unless this is a bind mount.
    pub root: PathBuf,
    /// Where it is mounted.
    pub mount_point: PathBuf,
    /// Whether this mount, or its whole filesystem, is read-only.
    pub read_only: bool,
    /// Such as `ext4` or `fuse.sshfs`.
    pub filesystem_type: OsString,
    /// The device or other source, as it was named when mounting.
    pub source: OsString,
}

/// The mounts that the calling thread sees.
pub fn read() -> io::Result<Vec<Mount>> {
    parse(&std::fs::read("/proc/thread-self/mountinfo")?)
}

/// Parses a whole table. A malformed line is an error, since skipping it would hide a mount.
pub fn parse(table: &[u8]) -> io::Result<Vec<Mount>> {
    let malformed = |line: &[u8]| {
        let message = format!("malformed mountinfo line: {}", line.escape_ascii());
        io::Error::new(io::ErrorKind::InvalidData, message)
    };
    table
        .split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty())
        .map(|line| parse_line(line).ok_or_else(|| malformed(line)))
        .collect()
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let id = text()?.parse().ok()?;
    let parent_id = text()?.parse().ok()?;
    let device = parse_device_number(text()?)?;
    let root = unescape(fields.next()?).into();
    let mount_point = unescape(fields.next()?).into();
    let mount_options = fields.next()?;
    fields.find(|field| field == b"-")?;
    let filesystem_type = unescape(fields.next()?);
    let source = unescape(fields.next()?);
    let read_only = [mount_options, fields.next()?]
        .iter()
        .any(|options| options.split(|&byte| byte == b',').next() == Some(b"ro"));
    Some(Mount { id, parent_id, device, root, mount_point, read_only, filesystem_type, source })
}

/// Parses `MAJOR:MINOR`.
pub(crate) fn parse_device_number(text: &str) -> Option<u64> {
    let (major, minor) = text.split_once(':')?;
    Some(rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?))
}

/// Undoes the kernel's octal escapes, such as `\040` for a space.
pub(crate) fn unescape(mut field: &[u8]) -> OsString {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes),
        };
    }
}
