//! What each way of erasing claims, against a search of the raw disk for a tenant's markers.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use holystone_erase::*;

use crate::calls::*;
use crate::support::*;

tests![
    a_devices_reach_is_what_the_raw_disk_shows,
    removed_files_stay_on_the_raw_disk_unless_free_space_is_treated,
    free_space_that_cannot_be_discarded_is_zeroed_and_claims_no_more,
    zero_does_not_fill_a_sparse_file_and_shred_warns,
    what_an_option_cannot_do_is_refused_before_anything_is_lost,
];

fn markers_in(image: &Path) -> usize {
    let bytes = fs::read(image).unwrap();
    let blocks = bytes.chunks(1024);
    blocks.filter(|block| block.starts_with(MARKER)).count()
}

/// Files that have a marker in each block.
fn occupy(folder: &Path, files: usize) {
    let mut block = MARKER.to_vec();
    block.resize(4096, b'.');
    (0..files).for_each(|name| fs::write(folder.join(name.to_string()), block.repeat(64)).unwrap());
    rustix::fs::syncfs(fs::File::open(folder).unwrap()).unwrap();
}

fn options(free_space: Option<FreeSpace>, drive_erase: Option<DriveErase>) -> Options {
    let mut options = Options::default();
    (options.free_space, options.drive_erase) = (free_space, drive_erase);
    options
}

fn finished(path: &Path, request: &Request, free_space: Option<FreeSpace>) -> Finished {
    erase_with(path, request, options(free_space, None), &Control::default()).unwrap()
}

fn allocated(device: &Loop) -> u64 {
    device.backing.metadata().unwrap().blocks() * 512
}

fn a_devices_reach_is_what_the_raw_disk_shows() {
    for (request, reach) in [
        (by(Method::Signatures), Reach::Unknown),
        (by(Method::Discard), Reach::Unmapped),
        (Request { no_offload: true, ..Request::default() }, Reach::Overwritten),
        (by(Method::Shred { passes: 1 }), Reach::Overwritten),
    ] {
        let device = Loop::filled(24 * MIB);
        (0..24).for_each(|mebibyte| device.mark(mebibyte * MIB));
        device.file.sync_all().unwrap();
        assert_eq!(markers_in(&device.backing), 24);
        assert_eq!(finished(&device.path, &request, None).reach, reach);
        assert_eq!(markers_in(&device.backing) > 0, reach == Reach::Unknown, "{request:?}");
    }
}

fn removed_files_stay_on_the_raw_disk_unless_free_space_is_treated() {
    for (filesystem, size) in [("ext4", 32 * MIB), ("xfs", 300 * MIB)] {
        for (free_space, is_allocated, method, reach) in [
            (None, false, "remove", Reach::Unlinked),
            (Some(FreeSpace::Discard), false, "remove+discard", Reach::Unmapped),
            (Some(FreeSpace::Zero), false, "remove+discard", Reach::Unmapped),
            (Some(FreeSpace::Zero), true, "remove+zero", Reach::Unmapped),
        ] {
            let device = Loop::new(size);
            let mounted = device.mount_new(filesystem);
            occupy(&mounted.path, 40);
            if is_allocated {
                run("fallocate", &format!("--length {size}"), &[&device.backing]);
            }
            assert_eq!(markers_in(&device.backing), 40 * 64);
            let done = finished(&mounted.path, &Request::default(), free_space);
            assert_eq!((&*done.method, done.reach), (method, reach), "{filesystem}: {done:?}");
            let left = markers_in(&device.backing);
            assert_eq!(left > 0, reach == Reach::Unlinked, "{filesystem}: {left}, {done:?}");
            assert!(clean(&mounted.path));
        }
    }
}

fn free_space_that_cannot_be_discarded_is_zeroed_and_claims_no_more() {
    let ramfs = Mounted::new("-t ramfs", "ramfs");
    let device = Loop::new_in(&ramfs.path, 32 * MIB, "").fill();
    let mounted = device.mount_new("ext4");
    occupy(&mounted.path, 40);
    let done = finished(&mounted.path, &Request::default(), Some(FreeSpace::Discard));
    assert_eq!((&*done.method, done.reach), ("remove+zero", Reach::Unlinked));
    // ext4 keeps 2% of its blocks from every file.
    assert!(markers_in(&device.backing) as u64 * 4096 <= 32 * MIB / 50);
}

fn zero_does_not_fill_a_sparse_file_and_shred_warns() {
    // The first is too small for the device, and the second cannot punch holes.
    for kind in ["-t tmpfs -o size=8m", "-t ramfs"] {
        let below = Mounted::new(kind, "below");
        let device = Loop::new_in(&below.path, 64 * MIB, "");
        device.mark(33 * MIB);
        let shred = by(Method::Shred { passes: 1 });
        assert!(caution(&device.path, &shred, Options::default()).unwrap().contains("sparse"));
        assert_eq!(caution(&device.path, &Request::default(), Options::default()), None);
        assert_eq!(finished(&device.path, &Request::default(), None).reach, Reach::Unmapped);
        // On ramfs, reading allocates too.
        assert!(kind.contains("ramfs") || allocated(&device) < MIB);
        assert_eq!(markers_in(&device.backing), 0);
    }
    let device = Loop::filled(8 * MIB);
    assert_eq!(finished(&device.path, &Request::default(), None).report.fallback, None);
    assert!(allocated(&device) >= 8 * MIB, "a file that was allocated must stay so");
}

fn what_an_option_cannot_do_is_refused_before_anything_is_lost() {
    let (ext4, tmpfs) = (Mounted::filesystem("ext4"), Mounted::filesystem("tmpfs"));
    let (folder, device) =
        (ext4.path.join("tenant"), Loop::new_in(&std::env::temp_dir(), 8 * MIB, "--partscan"));
    fs::create_dir(&folder).unwrap();
    let partition = device.add_partition(1, MIB, 4 * MIB);
    let format = options(None, Some(DriveErase::NvmeFormat));
    for (path, options, words) in [
        (&folder, options(Some(FreeSpace::Zero), None), "shares its filesystem"),
        (&tmpfs.path, options(Some(FreeSpace::Zero), None), "neither ext4 nor XFS"),
        (&tmpfs.path, options(Some(FreeSpace::Discard), None), "takes no discards"),
        (&ext4.path, format, "is a folder"),
        (&partition, format, "is a partition"),
        (&device.path, format, "is not an NVMe namespace"),
    ] {
        let (request, control) = (Request::default(), Control::default());
        let refusal = erase_with(path, &request, options, &control).unwrap_err().to_string();
        assert!(refusal.contains(words) && !control.progress().destroyed, "{refusal}");
        assert_eq!(plan_with(path, &request, options).unwrap_err().to_string(), refusal);
    }
}
