//! Making, mounting and growing a volume's filesystem.

use std::io;
use std::path::Path;
use std::process::Command;

use holystone_api::pool::Content;

use crate::tool::run;

/// `target` is a spare, and so has never held a claim's data. A discard would give a file's space back.
pub fn format(target: &Path, content: Content, reads_as_zeros: bool) -> io::Result<()> {
    let (program, words) = match content {
        Content::Ext4 if reads_as_zeros => {
            ("mkfs.ext4", "-q -F -b 4096 -m 0 -T default -E nodiscard,assume_storage_prezeroed=1")
        }
        Content::Ext4 => ("mkfs.ext4", "-q -F -b 4096 -m 0 -T default -E nodiscard"),
        Content::Xfs => ("mkfs.xfs", "-q -f -K"),
        _ => return Ok(()),
    };
    run(Command::new(program).args(words.split(' ')).arg(target)).map(drop)
}

/// The type is always given, so nothing that is on the device decides how it is read.
pub fn mount(device: &Path, at: &Path, filesystem: &str, options: &[String]) -> io::Result<()> {
    let mut mount = Command::new("mount");
    mount.args(["-t", filesystem]);
    if !options.is_empty() {
        mount.args(["-o", &options.join(",")]);
    }
    run(mount.arg(device).arg(at)).map(drop)
}

/// To the size of its device.
pub fn grow(device: &Path, mounted_at: &Path, content: Content) -> io::Result<()> {
    match content {
        Content::Ext4 => run(Command::new("resize2fs").arg(device)).map(drop),
        Content::Xfs => run(Command::new("xfs_growfs").arg(mounted_at)).map(drop),
        _ => Ok(()),
    }
}
