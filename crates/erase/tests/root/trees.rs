//! Folders on real filesystems.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use holystone_erase::*;
use rustix::fs::{Mode, OFlags, mkdirat, openat};

use crate::calls::*;
use crate::support::*;

tests![
    any_number_of_xattrs_is_removed,
    xattrs_that_cannot_be_listed_fail_the_check,
    protected_files_go,
    a_full_disk_is_emptied,
    the_root_goes_back_to_how_it_was_found,
    subvolumes_and_snapshots_go,
    depth_is_not_limited_by_descriptors,
    a_nested_mount_stops_it_beforehand,
    a_mount_made_meanwhile_is_not_crossed,
    a_bind_mount_does_not_hide_a_system_folder,
    a_read_only_mount_is_refused,
];

const FILESYSTEMS: [&str; 4] = ["ext4", "xfs", "btrfs", "tmpfs"];

fn assert_emptied(folder: &Path, request: &Request) {
    assert_eq!(erased(folder, request).check, Check::Empty);
    assert_eq!(names_in(folder), [] as [&Path; 0]);
}

fn protected_files_go() {
    for filesystem in FILESYSTEMS {
        let mounted = Mounted::filesystem(filesystem);
        let (volume, neighbour) = (mounted.path.join("volume"), mounted.path.join("neighbour"));
        fs::write(&neighbour, MARKER).unwrap();
        for (flag, depth) in [("+i", 1), ("+a", 1), ("+i", 20), ("+a", 20)] {
            let folder = volume.join(format!("{flag}{depth}/").repeat(depth));
            fs::create_dir_all(folder.join("empty")).unwrap();
            fs::write(folder.join("file"), MARKER).unwrap();
            fs::hard_link(&neighbour, folder.join("shared")).unwrap();
            run("chattr", flag, &[&folder.join("file"), &folder.join("empty"), &folder]);
        }
        run("chattr", "+i", &[&neighbour, &volume]);
        let flags = run("lsattr", "-d", &[&neighbour, &volume]);
        assert_emptied(&volume, &Request::default());
        assert_eq!(run("lsattr", "-d", &[&neighbour, &volume]), flags, "{filesystem}");
        assert_eq!(fs::read(&neighbour).unwrap(), MARKER);
    }
}

fn a_full_disk_is_emptied() {
    for filesystem in FILESYSTEMS {
        let mounted = Mounted::filesystem(filesystem);
        let folder = mounted.path.join("a/".repeat(30));
        fs::create_dir_all(&folder).unwrap();
        let mut file = File::create(folder.join("large")).unwrap();
        let mut size = 0;
        for step in [16 * MIB, MIB, 64 << 10] {
            while rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), size, step)
                .is_ok()
            {
                size += step;
            }
        }
        std::io::Seek::seek(&mut file, std::io::SeekFrom::End(0)).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
        drop(file);
        assert_emptied(&mounted.path, &Request::default());
    }
}

fn the_root_goes_back_to_how_it_was_found() {
    for filesystem in FILESYSTEMS {
        let mounted = Mounted::filesystem(filesystem);
        let root = &mounted.path;
        let describe = || {
            let tools = [("stat", "-c %u:%g:%a"), ("getfattr", "-d -m -"), ("lsattr", "-d")];
            tools.map(|(tool, options)| run(tool, options, &[root]))
        };
        run("chown", "12:34", &[root]);
        run("chmod", "2750", &[root]);
        run("setfacl", "-m u:56:rx", &[root]);
        run("setfattr", "-n trusted.admin -v 0x00ff25", &[root]);
        let (before, found) = (describe(), RootAttributes::capture(root).unwrap());
        let stored = serde_json::to_string(&found).unwrap();

        fs::write(root.join("file"), MARKER).unwrap();
        run("chown", "1000:1000", &[root]);
        run("setfacl", "-m u:1000:rwx,d:u:1000:rwx", &[root]);
        run("setfattr", "-n trusted.admin -v changed", &[root]);
        run("setfattr", "-n trusted.note -v secret", &[root]);
        run("chmod", "1000", &[root]);
        run("chattr", "+id", &[root]);
        let root_attributes = Some(serde_json::from_str(&stored).unwrap());
        assert_emptied(root, &Request { root_attributes, ..Request::default() });
        assert_eq!(describe(), before, "{filesystem}");
    }
}

fn subvolumes_and_snapshots_go() {
    let btrfs = Mounted::filesystem("btrfs");
    let [volume, neighbour] = ["volume", "neighbour"].map(|name| btrfs.path.join(name));
    let deep = volume.join("a/".repeat(20));
    fs::create_dir_all(&deep).unwrap();
    for subvolume in
        [&neighbour, &neighbour.join("inner"), &volume.join("own"), &volume.join("own/inner")]
    {
        run("btrfs", "subvolume create", &[subvolume]);
        fs::write(subvolume.join("file"), MARKER).unwrap();
    }
    for folder in [&volume, &deep] {
        run("btrfs", "subvolume snapshot -r", &[&neighbour, &folder.join("snapshot")]);
    }
    assert_emptied(&volume, &Request::default());
    assert_eq!(fs::read(neighbour.join("file")).unwrap(), MARKER);
    assert_eq!(run("btrfs", "subvolume list", &[&btrfs.path]).lines().count(), 2);
}

fn depth_is_not_limited_by_descriptors() {
    const DEPTH: u64 = 25_000;
    let tmpfs = Mounted::tmpfs();
    let mut folder = File::open(&tmpfs.path).unwrap().into();
    for _ in 0..DEPTH {
        let parent: &std::os::fd::OwnedFd = &folder;
        mkdirat(parent, "a", Mode::RWXU).unwrap();
        folder = openat(parent, "a", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).unwrap();
    }
    drop(folder);
    assert_eq!(erased(&tmpfs.path, &Request::default()).files, DEPTH);
}

fn a_nested_mount_stops_it_beforehand() {
    let tmpfs = Mounted::tmpfs();
    let [volume, neighbour] = ["volume", "neighbour"].map(|name| tmpfs.path.join(name));
    let (folder, file) = (volume.join("a b"), volume.join("file"));
    [&folder, &neighbour].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    [&file, &neighbour.join("file")].iter().for_each(|file| fs::write(file, MARKER).unwrap());
    let second_view = Mounted::new("--bind", &volume);
    for (path, options, source) in [
        (&folder, "-t tmpfs", "tmpfs".into()),
        (&folder, "--bind", neighbour.clone()),
        (&file, "--bind", neighbour.join("file")),
    ] {
        let _nested = Mounted::at(path, options, source);
        for view in [&volume, &second_view.path] {
            let error = refusal(view, &Request::default());
            assert!(matches!(&error, Error::NestedMount(named) if named == path), "{error}");
        }
    }
    assert_eq!(names_in(&volume).len(), 2);
}

fn a_mount_made_meanwhile_is_not_crossed() {
    for depth in [1, 20] {
        let tmpfs = Mounted::tmpfs();
        let [volume, neighbour] = ["volume", "neighbour"].map(|name| tmpfs.path.join(name));
        let inner = volume.join("a/".repeat(depth));
        [&inner, &neighbour].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        fs::write(neighbour.join("file"), MARKER).unwrap();
        // Files go before folders, and these hold the eraser up until the limit is lifted.
        (0..500).for_each(|name| fs::write(volume.join(name.to_string()), "").unwrap());
        let bandwidth = Bandwidth::new(64 << 10);
        let control = Control::new(bandwidth.clone());
        std::thread::scope(|scope| {
            let eraser = scope.spawn(|| erase(&volume, &Request::default(), &control));
            wait_until(|| control.progress().files > 0);
            let nested = Mounted::at(&inner, "--bind", &neighbour);
            bandwidth.set(0);
            let error = eraser.join().unwrap().unwrap_err();
            assert!(
                matches!(&error, Error::NestedMount(named) if *named == nested.path),
                "{error}"
            );
        });
        assert_eq!(names_in(&neighbour).len(), 1);
    }
}

fn a_bind_mount_does_not_hide_a_system_folder() {
    let refused = |path: &Path| plan(path, &Request::default()).unwrap_err().kind();
    for system in ["/", "/usr/share", "/var"] {
        let view = Mounted::new("--bind -o ro", system);
        assert_eq!(refused(&view.path), ErrorKind::SystemFolder, "{system}");
    }
    // A host's folder as a container sees it.
    let host = Mounted::tmpfs();
    fs::create_dir(host.path.join("etc")).unwrap();
    assert_eq!(
        refused(&Mounted::new("--bind", host.path.join("etc")).path),
        ErrorKind::SystemFolder
    );
}

fn a_read_only_mount_is_refused() {
    let tmpfs = Mounted::tmpfs();
    fs::write(tmpfs.path.join("file"), MARKER).unwrap();
    let view = Mounted::new("--bind -o ro", &tmpfs.path);
    assert_eq!(refusal(&view.path, &Request::default()).kind(), ErrorKind::Unsuitable);
}

/// The admin's attributes as recorded, after which a tenant adds more than `listxattr` can return.
fn flood_with_xattrs(root: &std::path::Path) -> RootAttributes {
    run("setfattr", "-n trusted.admin -v kept", &[&root]);
    run("setfacl", "-m u:56:rx", &[&root]);
    let recorded = RootAttributes::capture(root).unwrap();
    for namespace in ["trusted", "security", "user"] {
        for number in 0..600 {
            let name = format!("{namespace}.{number:0>240}");
            match rustix::fs::setxattr(root, name, MARKER, rustix::fs::XattrFlags::empty()) {
                // tmpfs has had these only since Linux 6.6.
                Err(rustix::io::Errno::NOTSUP) if namespace == "user" => {}
                result => result.unwrap(),
            }
        }
    }
    fs::write(root.join("file"), MARKER).unwrap();
    assert!(RootAttributes::capture(root).is_err() && RootAttributes::capture_plain(root).is_ok());
    recorded
}

fn any_number_of_xattrs_is_removed() {
    for filesystem in ["btrfs", "xfs"] {
        let volume = Mounted::filesystem(filesystem);
        let recorded = flood_with_xattrs(&volume.path);
        let root_attributes = Some(recorded.clone());
        erased(&volume.path, &Request { root_attributes, ..Request::default() });
        assert_eq!(RootAttributes::capture(&volume.path).unwrap(), recorded, "{filesystem}");
    }
}

fn xattrs_that_cannot_be_listed_fail_the_check() {
    let volume = Mounted::tmpfs();
    let root_attributes = Some(flood_with_xattrs(&volume.path));
    let request = Request { root_attributes, ..Request::default() };
    let error = erase(&volume.path, &request, &Control::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::VerificationFailed, "{error}");
    assert!(clean(&volume.path));
    // With none recorded they are to stay as they are.
    fs::write(volume.path.join("file"), MARKER).unwrap();
    assert_eq!(erased(&volume.path, &Request::default()).files, 1);
}
