//! Inspecting, checking and emptying plain folders.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use holystone_erase::*;
use rustix::fs::{CWD, FileType, Mode};
use tempfile::{TempDir, tempdir};

use crate::calls::*;
use crate::support::*;

fn add_files(folder: &Path, count: u32) {
    fs::create_dir_all(folder).unwrap();
    (0..count).for_each(|name| fs::write(folder.join(name.to_string()), "").unwrap());
}

fn folder_of(count: u32) -> TempDir {
    let folder = tempdir().unwrap();
    add_files(folder.path(), count);
    folder
}

#[test]
fn entries_are_told_apart_without_blocking() {
    let home = folder_of(1);
    let path = |name| home.path().join(name);
    rustix::fs::mknodat(CWD, path("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    symlink(home.path(), path("link")).unwrap();
    symlink("missing", path("dangling")).unwrap();
    assert_eq!(disk(home.path()).kind, Kind::Folder);
    assert_eq!([disk(&path("link")).kind, disk(&path("link/")).kind], [Kind::LinkToFolder; 2]);
    assert_eq!(disk(&path("link")).identity, disk(home.path()).identity);
    assert!(inspect(&path("dangling")).unwrap_err().is_not_found());
    for other in [path("pipe"), path("0")] {
        assert!(matches!(inspect(&other).unwrap(), Entry::Other(_)));
        assert_eq!(refusal(&other, &Request::default()).kind(), ErrorKind::Unsuitable);
    }
}

#[test]
fn only_an_empty_lost_and_found_is_not_data() {
    let (volume, empty) = (folder_of(0), folder_of(0));
    let lost = volume.path().join("lost+found");
    assert!(clean(volume.path()));
    symlink(empty.path(), &lost).unwrap();
    assert!(!clean(volume.path()));
    fs::remove_file(&lost).unwrap();
    add_files(&lost, 0);
    assert!(clean(volume.path()));
    add_files(&volume.path().join(".hidden"), 0);
    assert!(!clean(volume.path()));
    fs::rename(volume.path().join(".hidden"), lost.join("#12")).unwrap();
    assert!(!clean(volume.path()));
    erased(volume.path(), &Request::default());
    assert!(!lost.exists());
}

#[test]
fn system_folders_are_refused_however_they_are_spelled() {
    let home = folder_of(0);
    let link = home.path().join("link");
    symlink("/usr", &link).unwrap();
    let names = ["/", "/etc", "/etc/../var/", "//usr/bin", "/proc", "/sys/kernel", "/dev", "/tmp"];
    for path in names.map(Into::into).into_iter().chain([link.join(".."), link]) {
        let error = plan(&path, &Request::default()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::SystemFolder, "{path:?}: {error}");
    }
}

#[test]
fn another_folder_is_left_alone() {
    let (meant, other) = (folder_of(1), folder_of(1));
    let request = Request { identity: Some(disk(meant.path()).identity.id), ..Request::default() };
    assert_eq!(refusal(other.path(), &request).kind(), ErrorKind::WrongIdentity);
    plan(meant.path(), &request).unwrap();
    assert!(!clean(other.path()) && !clean(meant.path()));
}

#[test]
fn wide_folders_go_at_any_depth() {
    let volume = folder_of(15_000);
    for parent in ["a".to_owned(), "b/".repeat(20)] {
        (0..600).for_each(|name| add_files(&volume.path().join(&parent).join(name.to_string()), 1));
    }
    assert_eq!(erased(volume.path(), &Request::default()).files, 15_000 + 21 + 2 * 1200);
    assert!(clean(volume.path()));
}

#[test]
fn a_second_eraser_is_refused_and_a_cancelled_one_stops() {
    let (volume, control) = (folder_of(100), Control::new(Bandwidth::new(1)));
    interrupt(volume.path(), &Request::default(), &control, || {
        wait_until(|| control.progress().files > 0);
        assert!(matches!(refusal(volume.path(), &Request::default()), Error::InUse(Use::Locked)));
    });
    assert!(control.progress().destroyed);
    assert_eq!(erased(volume.path(), &Request::default()).files, 99);
}

#[test]
fn cancelling_beforehand_destroys_nothing() {
    let (volume, control) = (folder_of(1), Control::default());
    control.cancel();
    assert!(matches!(erase(volume.path(), &Request::default(), &control), Err(Error::Cancelled)));
    assert!(!control.progress().destroyed && !clean(volume.path()));
}

#[test]
fn moving_a_folder_out_does_not_lead_the_eraser_out() {
    for depth in [3, 30] {
        let (volume, neighbour) = (folder_of(0), folder_of(5));
        let inner = volume.path().join("a/".repeat(depth));
        add_files(&inner, 300);
        let bandwidth = Bandwidth::new(256 << 10);
        let control = Control::new(bandwidth.clone());
        std::thread::scope(|scope| {
            let eraser = scope.spawn(|| erase(volume.path(), &Request::default(), &control));
            wait_until(|| control.progress().files > 0);
            fs::rename(&inner, neighbour.path().join("moved")).unwrap();
            bandwidth.set(0);
            eraser.join().unwrap().unwrap();
        });
        assert_eq!(names_in(neighbour.path()).len(), 6);
    }
}
