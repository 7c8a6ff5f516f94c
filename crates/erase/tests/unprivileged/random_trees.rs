//! Any tree goes, and the neighbour that it links to does not change.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use holystone_erase::{Request, RootAttributes};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};

use crate::calls::erased;
use crate::support::{MARKER, names_in};

type Entries = BTreeMap<Vec<u8>, Node>;

#[derive(Clone, Debug)]
enum Node {
    File {
        mode: u32,
    },
    Special(FileType),
    /// To this path in the neighbour.
    Symlink(&'static str),
    HardLink,
    /// `depth` folders, one in the other, with `entries` in the last.
    Folders {
        depth: usize,
        mode: u32,
        entries: Entries,
    },
}

fn name() -> impl Strategy<Value = Vec<u8>> {
    let byte = || (1..=255u8).prop_map(|byte| if byte == b'/' { b'\n' } else { byte });
    let awkward = select(&["...", "-rf", " ", "lost+found", "neighbour"][..]).prop_map(Vec::from);
    prop_oneof![6 => vec(byte(), 1..6), 1 => vec(byte(), 255), 2 => awkward]
        .prop_filter("reserved", |name| name != b"." && name != b"..")
}

fn entries() -> impl Strategy<Value = Entries> {
    let mode = || select(&[0, 0o100, 0o300, 0o400, 0o500, 0o755, 0o1777][..]);
    let leaf = prop_oneof![
        mode().prop_map(|mode| Node::File { mode }),
        select(&[FileType::Fifo, FileType::Socket][..]).prop_map(Node::Special),
        select(&["", "..", "file", "folder", "missing"][..]).prop_map(Node::Symlink),
        Just(Node::HardLink),
    ];
    let node = leaf.prop_recursive(5, 80, 5, move |node| {
        (prop_oneof![3 => Just(1), 1 => 1..20usize], mode(), btree_map(name(), node, 0..6))
            .prop_map(|(depth, mode, entries)| Node::Folders { depth, mode, entries })
    });
    btree_map(name(), node, 0..8)
}

/// Returns how many entries it made.
fn build(folder: BorrowedFd, name: &OsStr, node: &Node, neighbour: &Path) -> u64 {
    let make = |kind, mode| rustix::fs::mknodat(folder, name, kind, Mode::from_raw_mode(mode), 0);
    match node {
        Node::File { mode } => make(FileType::RegularFile, *mode),
        Node::Special(kind) => make(*kind, 0o600),
        Node::Symlink(target) => rustix::fs::symlinkat(neighbour.join(target), folder, name),
        Node::HardLink => {
            rustix::fs::linkat(CWD, neighbour.join("file"), folder, name, AtFlags::empty())
        }
        Node::Folders { depth, mode, entries } => {
            rustix::fs::mkdirat(folder, name, Mode::RWXU).unwrap();
            let child = rustix::fs::openat(folder, name, OFlags::RDONLY, Mode::empty()).unwrap();
            let made = if *depth > 1 {
                let rest =
                    Node::Folders { depth: depth - 1, mode: *mode, entries: entries.clone() };
                build(child.as_fd(), name, &rest, neighbour)
            } else {
                build_all(child.as_fd(), entries, neighbour)
            };
            rustix::fs::fchmod(child, Mode::from_raw_mode(*mode)).unwrap();
            return made + 1;
        }
    }
    .unwrap();
    1
}

fn build_all(folder: BorrowedFd, entries: &Entries, neighbour: &Path) -> u64 {
    entries.iter().map(|(name, node)| build(folder, OsStr::from_bytes(name), node, neighbour)).sum()
}

fn snapshot(path: &Path) -> Vec<(PathBuf, String)> {
    let it = path.symlink_metadata().unwrap();
    let state = (it.ino(), it.mode(), it.nlink(), it.modified().unwrap(), fs::read(path).ok());
    let children = if it.is_dir() { names_in(path) } else { Vec::new() };
    let below = children.into_iter().flat_map(|name| snapshot(&path.join(name)));
    below.chain([(path.to_owned(), format!("{state:?}"))]).collect()
}

fn check(entries: &Entries) {
    let home = tempfile::tempdir().unwrap();
    let (volume, neighbour) = (home.path().join("volume"), home.path().join("neighbour"));
    fs::create_dir(&volume).unwrap();
    fs::create_dir_all(neighbour.join("folder")).unwrap();
    for file in ["file", "folder/file"] {
        fs::write(neighbour.join(file), MARKER).unwrap();
        fs::set_permissions(neighbour.join(file), PermissionsExt::from_mode(0o640)).unwrap();
    }
    let (before, attributes) = (snapshot(home.path()), RootAttributes::capture(&volume).unwrap());
    let made = build_all(File::open(&volume).unwrap().as_fd(), entries, &neighbour);
    fs::set_permissions(&volume, PermissionsExt::from_mode(0o500)).unwrap();

    let request = Request { root_attributes: Some(attributes.clone()), ..Request::default() };
    assert_eq!(erased(&volume, &request).files, made);
    assert!(names_in(&volume).is_empty());
    assert_eq!(RootAttributes::capture(&volume).unwrap(), attributes);
    let outside = |all: Vec<(PathBuf, String)>| all.into_iter().filter(|(path, _)| *path != volume);
    assert!(outside(snapshot(home.path())).eq(outside(before)), "the neighbour has changed");
}

proptest! {
    #![proptest_config(crate::seeded(96))]

    #[test]
    fn any_tree_goes_and_its_neighbour_stays(entries in entries()) {
        crate::as_ordinary_user(|| check(&entries));
    }
}
