//! Identities, kinds and footprints.

use std::fs::{self, File};
use std::path::Path;

use holystone_erase::*;

use crate::calls::*;
use crate::support::*;

tests![
    a_device_keeps_its_identity,
    a_filesystem_is_known_by_its_uuid,
    an_unmounted_disk_is_another_disk,
    subvolumes_differ,
    devices_overlap,
    folders_overlap,
    a_mount_that_is_newer_than_the_table_overlaps_too,
];

fn overlap(a: &Path, b: &Path) -> bool {
    let (a, b) = (disk(a).footprint, disk(b).footprint);
    assert_eq!(a.overlaps(&b), b.overlaps(&a));
    a.overlaps(&b)
}

fn a_device_keeps_its_identity() {
    let home = Mounted::tmpfs();
    let device = Loop::new_in(&home.path, 8 * MIB, "");
    let before = disk(&device.path);
    assert_eq!((before.kind, before.size, before.identity.strong), (Kind::Device, 8 * MIB, true));
    assert_ne!(disk(&Loop::new(8 * MIB).path).identity, before.identity);
    assert_eq!(disk(&Loop::over(&device.backing, "").path).identity, before.identity);

    run("mkfs.ext4", "-q", &[&device.path]);
    File::options().write(true).open(&device.backing).unwrap().set_len(16 * MIB).unwrap();
    run("losetup", "--set-capacity", &[&device.path]);
    // As in a container, the backing file is now out of sight.
    drop(home);
    let after = disk(&device.path);
    assert_eq!((after.identity, after.size), (before.identity, 16 * MIB));
}

fn a_filesystem_is_known_by_its_uuid() {
    for (filesystem, size) in [("ext4", 16), ("xfs", 300), ("btrfs", 128)] {
        let device = Loop::new(size * MIB);
        let mounted = device.mount_new(filesystem);
        let found = disk(&mounted.path);
        let uuid = run("blkid", "--probe -o value -s UUID", &[&device.path]);
        assert!(found.identity.strong && found.identity.id.starts_with(&format!("fs:{uuid}:")));
        assert_eq!(found.kind, Kind::MountPoint);
        assert!((size * MIB / 2..=size * MIB).contains(&found.size));
        assert_eq!(disk(&Mounted::new("--bind", &mounted.path).path).identity, found.identity);
        assert!(overlap(&device.path, &mounted.path), "{filesystem}");
        assert!(clean(&mounted.path));
    }
    let (first, second) = (Mounted::tmpfs(), Mounted::tmpfs());
    assert!(!disk(&first.path).identity.strong);
    assert_ne!(disk(&first.path).identity, disk(&second.path).identity);
}

fn an_unmounted_disk_is_another_disk() {
    let (device, folder) = (Loop::new(16 * MIB), tempfile::tempdir().unwrap());
    run("mkfs.ext4", "-q", &[&device.path]);
    fs::write(folder.path().join("underneath"), MARKER).unwrap();
    let mounted = Mounted::at(folder.path(), "", &device.path);
    let request = Request { identity: Some(disk(folder.path()).identity.id), ..Request::default() };
    drop(mounted);
    assert_eq!(disk(folder.path()).kind, Kind::Folder);
    assert_eq!(refusal(folder.path(), &request).kind(), ErrorKind::WrongIdentity);
    let _back = Mounted::at(folder.path(), "", &device.path);
    erased(folder.path(), &request);
}

fn subvolumes_differ() {
    let btrfs = Mounted::filesystem("btrfs");
    let [a, b] = ["a", "b"].map(|name| btrfs.path.join(name));
    for subvolume in [&a, &b] {
        run("btrfs", "subvolume create", &[subvolume]);
    }
    assert_ne!(disk(&a).identity, disk(&b).identity);
    assert!(disk(&a).footprint.shares_filesystem(&disk(&b).footprint));
    assert!(!overlap(&a, &b) && overlap(&a, &btrfs.path));
}

fn devices_overlap() {
    let home = Mounted::tmpfs();
    let [images, elsewhere] = ["images", "elsewhere"].map(|name| home.path.join(name));
    [&images, &elsewhere].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    let device = Loop::new_in(&images, 8 * MIB, "--partscan");
    let (first, second) =
        (device.add_partition(1, MIB, MIB), device.add_partition(2, 2 * MIB, MIB));
    assert!(overlap(&device.path, &device.path) && overlap(&device.path, &first));
    assert!(!overlap(&first, &second));
    assert_ne!(disk(&first).identity, disk(&second).identity);
    assert_ne!(disk(&first).identity, disk(&device.path).identity);

    let window = Loop::over(&device.backing, "--offset 2097152 --sizelimit 4096");
    assert!(overlap(&window.path, &device.path) && overlap(&window.path, &second));
    assert!(!overlap(&window.path, &first));
    assert!(overlap(&Loop::over(&first, "").path, &device.path));
    assert!(!overlap(&device.path, &Loop::new_in(&images, MIB, "").path));
    assert!(overlap(&device.path, &images) && !overlap(&device.path, &elsewhere));
}

fn folders_overlap() {
    let (ext4, other) = (Mounted::filesystem("ext4"), Mounted::tmpfs());
    let [a, inner, ab] = ["a b", "a b/inner", "a bc"].map(|name| {
        fs::create_dir(ext4.path.join(name)).unwrap();
        Mounted::new("--bind", ext4.path.join(name))
    });
    assert_eq!(disk(&a.path).kind, Kind::MountPoint);
    assert!(overlap(&a.path, &ext4.path.join("a b")) && overlap(&a.path, &inner.path));
    assert!(!overlap(&a.path, &ab.path) && !overlap(&ext4.path, &other.path));
    let footprint = disk(&a.path).footprint;
    assert!(footprint.shares_filesystem(&disk(&ab.path).footprint));
    assert!(!footprint.shares_filesystem(&disk(&other.path).footprint));
}

fn a_mount_that_is_newer_than_the_table_overlaps_too() {
    let ext4 = Mounted::filesystem("ext4");
    fs::create_dir(ext4.path.join("a")).unwrap();
    let table = mountinfo::read().unwrap();
    let whole = Mounted::new("--bind", &ext4.path);
    let footprint = examine(&whole.path).unwrap().unwrap().footprint(&table).unwrap();
    assert!(footprint.overlaps(&disk(&ext4.path.join("a")).footprint));
}
