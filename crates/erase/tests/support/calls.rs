//! Short forms of the crate's calls.
#![allow(dead_code, reason = "each program uses a part")]

use std::path::Path;

use holystone_erase::{
    Control, Disk, Entry, Error, Method, Report, Request, erase, inspect, is_clean,
};

pub fn disk(path: &Path) -> Disk {
    match inspect(path).unwrap() {
        Entry::Disk(disk) => disk,
        Entry::Other(what) => panic!("{path:?} is {what}"),
    }
}

pub fn clean(path: &Path) -> bool {
    is_clean(path, None, &Control::default()).unwrap()
}

pub fn by(method: Method) -> Request {
    Request { method, ..Request::default() }
}

pub fn erased(path: &Path, request: &Request) -> Report {
    erase(path, request, &Control::default()).unwrap()
}

/// The error of an erasure that must fail before it has destroyed anything.
pub fn refusal(path: &Path, request: &Request) -> Error {
    let control = Control::default();
    let error = erase(path, request, &control).unwrap_err();
    assert!(!control.progress().destroyed, "{error}");
    error
}

/// Runs `meanwhile` during an erasure, then cancels that.
pub fn interrupt(path: &Path, request: &Request, control: &Control, meanwhile: impl FnOnce()) {
    struct CancelOnDrop<'a>(&'a Control);
    impl Drop for CancelOnDrop<'_> {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }
    std::thread::scope(|scope| {
        let eraser = scope.spawn(|| erase(path, request, control));
        let cancel = CancelOnDrop(control);
        meanwhile();
        drop(cancel);
        let result = eraser.join().unwrap();
        assert!(matches!(result, Err(Error::Cancelled)), "{result:?}");
    });
}
