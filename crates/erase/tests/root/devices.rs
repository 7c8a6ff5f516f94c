//! The built-in methods.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};

use holystone_erase::*;

use crate::calls::*;
use crate::support::*;

tests![
    every_method_leaves_zeros,
    a_device_without_offload_is_written,
    discard_frees_the_blocks,
    large_sectors_and_odd_sizes_are_covered,
    markers_far_apart_are_gone,
    signatures_go_and_data_remains,
    swapped_links_are_refused,
    a_partition_is_erased_alone,
    stale_partitions_are_dropped,
    a_shared_lock_is_waited_for,
    a_cancelled_erasure_resumes,
    a_single_byte_makes_a_device_dirty,
    read_only_and_empty_devices_are_refused,
];

fn every_method_leaves_zeros() {
    for method in [Method::Zero, Method::Discard, Method::Shred { passes: 2 }] {
        for (verification, no_offload) in
            [(Verification::Sampled, false), (Verification::Full, true)]
        {
            let device = Loop::filled(9 * MIB);
            device.mark(5 * MIB);
            let request =
                Request { verification, no_offload, idle_priority: true, ..by(method.clone()) };
            let control = Control::default();
            let report = erase(&device.path, &request, &control).unwrap();
            assert!(device.is_zero(), "{request:?}");
            assert_eq!(report.action.to_string(), method.to_string());
            assert_eq!(report.check.to_string(), verification.to_string());
            assert_eq!((report.bytes, report.data_may_remain), (9 * MIB, false));
            assert!(!(no_offload && report.action == Action::ZeroOffloaded));
            let progress = control.progress();
            assert!(progress.destroyed && progress.done == progress.total, "{progress:?}");
        }
    }
}

fn a_device_without_offload_is_written() {
    let ramfs = Mounted::new("-t ramfs", "ramfs");
    let device = Loop::new_in(&ramfs.path, 8 * MIB, "").fill();
    let report = erased(&device.path, &by(Method::Discard));
    assert_eq!(report.action, Action::Zero);
    assert!(report.fallback.is_some());
    assert!(device.is_zero());
}

fn discard_frees_the_blocks() {
    let device = Loop::filled(8 * MIB);
    assert_eq!(erased(&device.path, &by(Method::Discard)).fallback, None);
    assert!(device.backing.metadata().unwrap().blocks() * 512 < MIB);
}

fn large_sectors_and_odd_sizes_are_covered() {
    for (size, options) in [(5 * MIB + 4096, "--sector-size 4096"), (4 * MIB + 512, ""), (512, "")]
    {
        for method in
            [Method::Zero, Method::Discard, Method::Shred { passes: 1 }, Method::Signatures]
        {
            let device = Loop::new_in(&std::env::temp_dir(), size, options).fill();
            assert_eq!(erased(&device.path, &by(method.clone())).bytes, size);
            assert!(device.is_zero(), "{method} on {size} bytes");
        }
    }
}

fn markers_far_apart_are_gone() {
    let size = 5 << 30;
    let offsets = [0, 1 << 30, (4 << 30) + 12345, size - MARKER.len() as u64];
    for method in [Method::Zero, Method::Discard] {
        let device = Loop::new(size);
        offsets.iter().for_each(|&offset| device.mark(offset));
        erased(&device.path, &by(method));
        assert!(!offsets.iter().any(|&offset| device.is_marked(offset)));
    }
}

fn signatures_go_and_data_remains() {
    const SPARE_SUPERBLOCK: u64 = 64 * MIB;
    let device = Loop::new(128 * MIB);
    run("mkfs.btrfs", "-q", &[&device.path]);
    [SPARE_SUPERBLOCK, 100 * MIB, 127 * MIB].iter().for_each(|&offset| device.mark(offset));
    assert_ne!(run("wipefs", "", &[&device.path]), "");
    let report = erased(&device.path, &by(Method::Signatures));
    assert_eq!(run("wipefs", "", &[&device.path]), "");
    assert!(!device.is_marked(SPARE_SUPERBLOCK) && !device.is_marked(127 * MIB));
    assert!(device.is_marked(100 * MIB) && report.data_may_remain);
}

fn swapped_links_are_refused() {
    let (meant, other, links) = (Loop::new(MIB), Loop::new(MIB), Mounted::tmpfs());
    other.mark(0);
    let link = links.path.join("a link");
    symlink(&meant.path, &link).unwrap();
    let identity = disk(&link).identity.id;
    fs::remove_file(&link).unwrap();
    symlink(&other.path, &link).unwrap();
    let check = is_clean(&link, Some(&identity), &Control::default());
    assert_eq!(check.unwrap_err().kind(), ErrorKind::WrongIdentity);
    let request = Request { identity: Some(identity), ..Request::default() };
    assert_eq!(refusal(&link, &request).kind(), ErrorKind::WrongIdentity);
    assert!(other.is_marked(0));
    assert_eq!(erased(&meant.path, &request).identity, disk(&meant.path).identity);
}

fn a_partition_is_erased_alone() {
    for method in [Method::Zero, Method::Discard, Method::Shred { passes: 1 }] {
        let device = Loop::new_in(&std::env::temp_dir(), 8 * MIB, "--partscan").fill();
        let (start, length) = (MIB + 512, 2 * MIB);
        erased(&device.add_partition(1, start, length), &by(method));
        let mut expected = vec![0xEE; 8 * MIB as usize];
        expected[start as usize..][..length as usize].copy_from_slice(&vec![0; length as usize]);
        assert!(fs::read(&device.backing).unwrap() == expected);
    }
}

fn stale_partitions_are_dropped() {
    let device = Loop::new_in(&std::env::temp_dir(), 8 * MIB, "--partscan").fill();
    let partition = device.add_partition(1, MIB, 2 * MIB);
    let reader = File::open(&partition).unwrap();
    let error = refusal(&device.path, &Request::default());
    assert!(matches!(error, Error::InUse(Use::PartitionOpen { .. })), "{error}");
    drop(reader);
    erased(&device.path, &Request::default());
    assert!(!partition.exists());
    assert!(device.is_zero());
}

fn a_shared_lock_is_waited_for() {
    let (device, other) = (Loop::filled(MIB), Loop::new(MIB));
    device.file.lock_shared().unwrap();
    other.file.lock().unwrap();
    // Two refusals take twice as long as the eraser waits for an exclusive lock.
    let outlast_a_refusal = || {
        for _ in 0..2 {
            assert!(matches!(refusal(&other.path, &Request::default()), Error::InUse(Use::Locked)));
        }
    };
    std::thread::scope(|scope| {
        let eraser = scope.spawn(|| erased(&device.path, &Request::default()));
        interrupt(&device.path, &Request::default(), &Control::default(), outlast_a_refusal);
        assert!(!device.is_zero());
        device.file.unlock().unwrap();
        eraser.join().unwrap();
    });
    assert!(device.is_zero());
}

fn a_cancelled_erasure_resumes() {
    let device = Loop::filled(16 * MIB);
    let request = Request { no_offload: true, ..Request::default() };
    let control = Control::new(Bandwidth::new(MIB / 4));
    interrupt(&device.path, &request, &control, || {
        wait_until(|| control.progress().checkpoint.is_some());
    });
    let progress = control.progress();
    assert!(progress.destroyed && !device.is_zero());
    let stored = serde_json::to_string(&progress.checkpoint.unwrap()).unwrap();
    let resume_from = Some(serde_json::from_str(&stored).unwrap());
    assert!(erased(&device.path, &Request { resume_from, ..request }).resumed);
    assert!(device.is_zero());
}

fn a_single_byte_makes_a_device_dirty() {
    let device = Loop::new(9 * MIB);
    for offset in [0, 5 * MIB + 1, 9 * MIB - 1] {
        assert!(clean(&device.path));
        device.file.write_all_at(&[1], offset).unwrap();
        let control = Control::default();
        assert!(!is_clean(&device.path, None, &control).unwrap());
        assert!(control.progress().done <= offset + 4 * MIB, "it read on past the data");
        device.file.write_all_at(&[0], offset).unwrap();
    }
}

fn read_only_and_empty_devices_are_refused() {
    let read_only = Loop::new_in(&std::env::temp_dir(), MIB, "--read-only");
    assert_eq!(refusal(&read_only.path, &Request::default()).kind(), ErrorKind::Unsuitable);
    let empty = Loop::new(0);
    assert_eq!(refusal(&empty.path, &Request::default()).kind(), ErrorKind::Unsuitable);
    assert!(is_clean(&empty.path, None, &Control::default()).is_err());
}
