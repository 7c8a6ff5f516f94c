//! Devices that are in use.

use std::fs;
use std::path::Path;

use holystone_erase::*;
use rustix::fs::{Mode, OFlags};

use crate::calls::*;
use crate::support::*;

tests![
    a_mounted_device,
    a_disk_with_a_mounted_partition,
    swap_space,
    a_device_under_a_loop_device,
    a_second_loop_device_over_a_mounted_file,
    a_device_that_is_claimed,
    a_device_that_is_being_erased,
];

fn use_of(path: &Path) -> Use {
    let found = in_use(path).unwrap().unwrap();
    assert_eq!(refusal(path, &Request::default()).kind(), ErrorKind::InUse);
    found
}

fn a_mounted_device() {
    for filesystem in ["ext4", "btrfs"] {
        let device = Loop::new(128 * MIB);
        assert_eq!(in_use(&device.path).unwrap(), None);
        let mounted = device.mount_new(filesystem);
        assert!(matches!(use_of(&device.path), Use::Mounted { at, .. } if at == mounted.path));
    }
}

fn a_disk_with_a_mounted_partition() {
    let device = Loop::new_in(&std::env::temp_dir(), 16 * MIB, "--partscan");
    let (used, free) =
        (device.add_partition(1, MIB, 8 * MIB), device.add_partition(2, 9 * MIB, MIB));
    run("mkfs.ext4", "-q", &[&used]);
    let _mounted = Mounted::new("", &used);
    assert!(matches!(use_of(&device.path), Use::Mounted { device, .. } if used.ends_with(&device)));
    assert_eq!(in_use(&free).unwrap(), None);
}

/// On a stand-in for the table: real swap would outlive a test that is killed.
fn swap_space() {
    let (device, scratch) = (Loop::new(MIB), Mounted::tmpfs());
    let table = scratch.path.join("swaps");
    let heading = "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority";
    fs::write(&table, format!("{heading}\n{}    partition\t1020\t0\t-2\n", device.path.display()))
        .unwrap();
    let _stand_in = Mounted::at(Path::new("/proc/swaps"), "--bind", &table);
    assert!(matches!(use_of(&device.path), Use::Swap { .. }));
}

fn a_device_under_a_loop_device() {
    let device = Loop::new(MIB);
    let upper = Loop::over(&device.path, "");
    assert!(
        matches!(use_of(&device.path), Use::Held { holder, .. } if upper.path.ends_with(&holder))
    );
    assert_eq!(in_use(&upper.path).unwrap(), None);
    let alias = Loop::over(&device.backing, "");
    assert!(matches!(use_of(&alias.path), Use::Held { .. }));
}

fn a_second_loop_device_over_a_mounted_file() {
    let first = Loop::new(16 * MIB);
    let second = Loop::over(&first.backing, "");
    assert_eq!(in_use(&second.path).unwrap(), None);
    let _mounted = first.mount_new("ext4");
    assert!(matches!(use_of(&second.path), Use::Aliased { .. }));
}

fn a_device_that_is_claimed() {
    let device = Loop::new(MIB);
    let flags = OFlags::RDONLY | OFlags::EXCL | OFlags::CLOEXEC;
    let _claim = rustix::fs::open(&device.path, flags, Mode::empty()).unwrap();
    assert_eq!(use_of(&device.path), Use::Exclusive);
    assert_eq!(disk(&device.path).size, MIB, "inspection needs no claim");
}

fn a_device_that_is_being_erased() {
    let (device, control) = (Loop::new(8 * MIB), Control::new(Bandwidth::new(1000)));
    interrupt(&device.path, &Request::default(), &control, || {
        wait_until(|| control.progress().destroyed);
        assert_eq!(use_of(&device.path), Use::Exclusive);
    });
}
