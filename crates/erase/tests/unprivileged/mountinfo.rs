//! The parser of the mount table.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use holystone_erase::mountinfo::{self, Mount};
use proptest::collection::vec;
use proptest::prelude::*;

/// Escapes as the kernel does.
fn mangle(bytes: &[u8]) -> Vec<u8> {
    let escaped = |&byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' | b'#' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![byte],
    };
    bytes.iter().flat_map(escaped).collect()
}

fn field() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![1..=255u8, proptest::sample::select(&b" \n\\-0134"[..])], 0..12)
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn any_names_come_back_exactly(
        [root, point, source] in [field(), field(), field()],
        (id, major, minor) in any::<(u32, u32, u32)>(),
        tags in 0..3usize,
    ) {
        let line = [
            format!("{id} 1 {major}:{minor} ").as_bytes(), &mangle(&root), b" ", &mangle(&point),
            b" rw,relatime ", &b"shared:7 ".repeat(tags), b"- ext4 ", &mangle(&source), b" ro,x\n",
        ].concat();
        let mounts = mountinfo::parse(&line.repeat(2)).unwrap();
        let [_, Mount { root: found_root, mount_point, source: found_source, .. }] = &mounts[..] else {
            panic!("{mounts:?}");
        };
        prop_assert_eq!(found_root.as_os_str(), OsStr::from_bytes(&root));
        prop_assert_eq!(mount_point.as_os_str(), OsStr::from_bytes(&point));
        prop_assert_eq!(found_source, OsStr::from_bytes(&source));
        prop_assert_eq!((mounts[0].id, mounts[0].device), (id.into(), rustix::fs::makedev(major, minor)));
        prop_assert!(mounts[0].read_only && mounts[0].filesystem_type == "ext4");
    }

    #[test]
    fn a_line_that_is_cut_short_is_an_error(length in 1..38usize) {
        let line = br"36 35 98:0 /a\040b /c rw - ext4 /dev/x rw";
        prop_assert!(mountinfo::parse(&line[..length]).is_err());
    }
}

#[test]
fn the_real_table_has_proc() {
    let is_proc = |it: &Mount| it.mount_point == Path::new("/proc") && it.filesystem_type == "proc";
    assert!(mountinfo::read().unwrap().iter().any(is_proc));
}
