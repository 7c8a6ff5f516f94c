//! Devices that lie, fail or lose power, which a loop device cannot be made to do.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use super::*;
use crate::ErrorKind;
use crate::device::Backing;
use crate::device::readback::is_zero;

const SIZE: u64 = 24 << 20;

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    flushed: Vec<u8>,
    /// Markers do not count.
    written: u64,
    /// The start of each write of random bytes.
    random: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Fake {
    state: Mutex<State>,
    thin: bool,
    ignores: Vec<Offload>,
    rejects: Vec<Offload>,
    /// Writes to these bytes succeed and change nothing.
    drops: Range<u64>,
    /// Bytes at the start of an offloaded range that stay as they are.
    skips: u64,
    /// A byte that nothing can change.
    stuck: Option<usize>,
    /// Cancelled once this many bytes have been written.
    cancel_after: Option<(u64, Control)>,
}

impl Fake {
    fn holding(self, byte: u8) -> Self {
        self.state().bytes = vec![byte; SIZE as usize];
        self
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn store(&self, bytes: &[u8], offset: u64) {
        if self.drops.contains(&offset) {
            return;
        }
        let mut state = self.state();
        state.bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        if let Some(stuck) = self.stuck {
            state.bytes[stuck] = 1;
        }
    }

    fn erase(&self, request: &Request, control: &Control) -> Result<Report> {
        erase(self, Identity { id: "fake".to_owned(), strong: true }, request, control)
    }

    fn erased(&self, request: &Request) -> Report {
        let report = self.erase(request, &Control::default()).unwrap();
        assert!(is_zero(&self.state().flushed));
        report
    }
}

impl Medium for Fake {
    fn size(&self) -> u64 {
        SIZE
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        buffer.copy_from_slice(&self.state().bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn write(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        self.store(buffer, offset);
        if buffer.starts_with(&[0xA5; 16]) {
            return Ok(());
        }
        let mut state = self.state();
        state.written += buffer.len() as u64;
        if !is_zero(buffer) {
            state.random.push(buffer[..16].to_vec());
        }
        if let Some((_, control)) = self.cancel_after.as_ref().filter(|it| state.written >= it.0) {
            control.cancel();
        }
        Ok(())
    }

    fn backing(&self) -> Backing {
        if self.thin { Backing::Thin } else { Backing::Allocated }
    }

    fn supports(&self, _: Offload) -> bool {
        true
    }

    fn offload(&self, offload: Offload, range: Range<u64>) -> io::Result<()> {
        if self.rejects.contains(&offload) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let range = range.start + self.skips..range.end;
        if !self.ignores.contains(&offload) {
            self.store(&vec![0; (range.end - range.start) as usize], range.start);
        }
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        let mut state = self.state();
        state.flushed = state.bytes.clone();
        Ok(())
    }
}

fn by(method: Method) -> Request {
    Request { method, ..Request::default() }
}

/// A device that lost power after an erasure was cancelled, and the request to go on with.
fn interrupted(method: Method, after: u64) -> (Fake, Request) {
    let (control, request) = (Control::default(), Request { no_offload: true, ..by(method) });
    let before =
        Fake { cancel_after: Some((after, control.clone())), ..Fake::default() }.holding(7);
    assert_eq!(before.erase(&request, &control).unwrap_err().kind(), ErrorKind::Cancelled);
    let device = Fake::default();
    device.state().bytes = before.state().flushed.clone();
    (device, Request { resume_from: control.progress().checkpoint, ..request })
}

#[test]
fn an_ignored_discard_is_noticed_even_on_a_nearly_blank_device() {
    let device = Fake { ignores: vec![Offload::Discard], ..Fake::default() }.holding(0);
    device.store(b"secret", SIZE / 2);
    let report = device.erased(&by(Method::Discard));
    assert_eq!(report.action, Action::ZeroOffloaded);
    assert!(report.fallback.unwrap().starts_with("discard did not work"));
}

#[test]
fn an_offload_that_skips_an_edge_is_not_trusted() {
    let device = Fake { skips: 512, ..Fake::default() }.holding(0);
    assert_eq!(device.erased(&by(Method::Discard)).action, Action::Zero);
}

#[test]
fn offloads_that_fail_or_lie_end_in_real_writes() {
    let (ignores, rejects) = (vec![Offload::WriteZeroes], vec![Offload::Discard]);
    let device = Fake { ignores, rejects, ..Fake::default() }.holding(7);
    assert_eq!(device.erased(&by(Method::Discard)).action, Action::Zero);
}

#[test]
fn a_device_that_drops_writes_fails_although_its_samples_are_blank() {
    for method in [Method::Zero, Method::Discard, Method::Shred { passes: 1 }] {
        for drops in [0..SIZE, SIZE / 2..SIZE] {
            let device = Fake {
                drops,
                ignores: vec![Offload::Discard, Offload::WriteZeroes],
                ..Fake::default()
            }
            .holding(0);
            let control = Control::default();
            let error = device.erase(&by(method.clone()), &control).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::VerificationFailed, "{method}");
            assert_eq!(control.progress().checkpoint.unwrap().offset, 0);
        }
    }
}

#[test]
fn a_thin_volume_is_written_only_where_it_holds_data() {
    for (method, passes) in
        [(Method::Zero, 1), (Method::Discard, 1), (Method::Shred { passes: 2 }, 3)]
    {
        // A pool that ignores discards shows that the data was overwritten before them.
        let device =
            Fake { thin: true, ignores: vec![Offload::Discard], ..Fake::default() }.holding(0);
        device.store(b"across two blocks", SIZE / 2 - 6);
        device.store(b"last", SIZE - 4);
        assert!(device.erased(&by(method)).fallback.unwrap().contains("thin volume"));
        assert_eq!(device.state().written, passes * 3 * BLOCK);
    }
}

#[test]
fn a_thin_volume_that_drops_writes_fails() {
    let device = Fake { thin: true, drops: 0..SIZE, ..Fake::default() }.holding(0);
    device.state().bytes[SIZE as usize / 2] = 1;
    let error = device.erase(&Request::default(), &Control::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::VerificationFailed);
}

#[test]
fn samples_cover_both_ends_and_a_full_check_everything() {
    let last = SIZE as usize - 1;
    for (stuck, verification) in
        [(0, Verification::Sampled), (last, Verification::Sampled), (last / 2, Verification::Full)]
    {
        let device = Fake { stuck: Some(stuck), ..Fake::default() }.holding(7);
        let control = Control::default();
        let error = device.erase(&Request { verification, ..Request::default() }, &control);
        let Err(Error::VerificationFailed(problem)) = error else { panic!("{error:?}") };
        assert!(problem.contains(&format!("byte {stuck} ")), "{problem}");
        assert_eq!(control.progress().checkpoint.unwrap().offset, 0);
    }
}

#[test]
fn shred_writes_every_pass_and_never_repeats_itself() {
    let device = Fake::default().holding(7);
    assert_eq!(device.erased(&by(Method::Shred { passes: 2 })).action, Action::Shred(2));
    let state = device.state();
    assert_eq!(state.written, 3 * SIZE);
    assert_eq!(state.random.iter().collect::<std::collections::BTreeSet<_>>().len(), 12);
}

#[test]
fn resuming_does_only_what_is_left() {
    let shred = Method::Shred { passes: 1 };
    for (method, after, total) in [
        (Method::Zero, SIZE / 2, SIZE),
        (shred.clone(), SIZE / 2, 2 * SIZE),
        (shred, SIZE * 3 / 2, 2 * SIZE),
    ] {
        let (device, request) = interrupted(method, after);
        assert!(device.erased(&request).resumed);
        assert!((1..total).contains(&device.state().written));
    }
}

#[test]
fn a_checkpoint_for_anything_else_is_ignored() {
    let changes: [fn(&mut Checkpoint); 5] = [
        |it| it.identity.push('2'),
        |it| it.size *= 2,
        |it| it.method = "discard".to_owned(),
        |it| it.pass = Pass::Random(0),
        |it| it.offset = u64::MAX,
    ];
    for change in changes {
        let (device, mut request) = interrupted(Method::Zero, SIZE / 2);
        change(request.resume_from.as_mut().unwrap());
        assert!(!device.erased(&request).resumed);
        assert_eq!(device.state().written, SIZE);
    }
}

#[test]
fn data_written_behind_a_checkpoint_starts_it_again() {
    let (device, request) = interrupted(Method::Zero, SIZE / 2);
    device.store(b"superblock", 1024);
    assert!(!device.erased(&request).resumed);
}
