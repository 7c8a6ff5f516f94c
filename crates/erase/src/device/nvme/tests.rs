//! A model of an NVMe drive, written from the Base Specification. No emulator has Sanitize.

use std::sync::{Mutex, MutexGuard};

use super::commands::{FORMAT, IDENTIFY, SANITIZE};
use super::*;
use crate::DriveErase::{NvmeFormat, NvmeSanitize};
use crate::ErrorKind;
use crate::device::Backing;
use crate::device::medium::Offload;
use crate::sys::NvmeCommand;

const SIZE: usize = 6 << 20;
const SECRET: u8 = 0x5E;
/// A Sanitize takes this many looks at its log.
const STEPS: u16 = 4;
// The values of SSTAT.
const DONE: u16 = 1;
const RUNNING: u16 = 2;
const FAILED: u16 = 3;
const NOTHING_WRITTEN: u16 = 0x100;

struct State {
    controller: [u8; 4096],
    namespace: [u8; 4096],
    attached: Vec<u32>,
    detached: Vec<u32>,
    bytes: Vec<u8>,
    /// What no read or write reaches.
    spare: u8,
    status: u16,
    step: u16,
    erases: Vec<NvmeCommand>,
    /// What erased blocks read as.
    blank: u8,
    /// It reports success and erases nothing.
    lies: bool,
    fails: bool,
    cancel_midway: Option<Control>,
}

struct Model(Mutex<State>);

fn status(code: u16) -> io::Error {
    io::Error::other(format!("NVMe status {code:#x}"))
}

impl State {
    fn erase(&mut self) {
        if !self.lies {
            self.bytes.fill(self.blank);
            self.spare = self.blank;
        }
    }

    fn advance(&mut self) {
        if self.status != RUNNING {
            return;
        }
        self.step += 1;
        if self.step == STEPS / 2 {
            self.cancel_midway.take().inspect(Control::cancel);
        } else if self.step == STEPS && self.fails {
            self.status = FAILED;
        } else if self.step == STEPS {
            self.erase();
            self.status = DONE | NOTHING_WRITTEN;
        }
    }
}

impl Model {
    /// It has one namespace, namespace management, Format and every kind of Sanitize.
    fn new(change: impl FnOnce(&mut State)) -> Self {
        let mut state = State {
            controller: [0; 4096],
            namespace: [0; 4096],
            attached: vec![1],
            detached: Vec::new(),
            bytes: vec![SECRET; SIZE],
            spare: SECRET,
            status: 0,
            step: 0,
            erases: Vec::new(),
            blank: 0,
            lies: false,
            fails: false,
            cancel_midway: None,
        };
        (state.controller[256], state.controller[328], state.controller[516]) = (0b1010, 0b111, 1);
        change(&mut state);
        Self(Mutex::new(state))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn for_io(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.state();
        match state.status {
            RUNNING => Err(status(0x1D)),
            FAILED => Err(status(0x1C)),
            _ => Ok(state),
        }
    }

    fn order(&self, how: DriveErase) -> Result<Order, &'static str> {
        Description::read(self, 1).unwrap().order(how)
    }

    fn erase(
        &self,
        how: DriveErase,
        from: Option<Checkpoint>,
        control: &Control,
    ) -> Result<Finished> {
        let identity = Identity { id: "model".into(), strong: true };
        let (order, request) =
            (self.order(how).unwrap(), &Request { resume_from: from, ..Request::default() });
        Erasure { drive: self, order, medium: self, identity, request, control }
            .run(&|| self.flush().trying_to("flush"))
    }

    fn is_blank(&self) -> bool {
        let state = self.state();
        state.spare != SECRET && state.bytes == vec![0; SIZE]
    }

    /// A drive whose eraser was stopped in the middle of a Sanitize.
    fn interrupted() -> (Self, Option<Checkpoint>) {
        let control = Control::default();
        let drive = Self::new(|drive| drive.cancel_midway = Some(control.clone()));
        assert_eq!(
            drive.erase(NvmeSanitize, None, &control).unwrap_err().kind(),
            ErrorKind::Cancelled
        );
        let progress = control.progress();
        assert!(progress.destroyed && progress.done == progress.total / 2, "{progress:?}");
        (drive, progress.checkpoint)
    }
}

impl Admin for Model {
    fn send(&self, command: NvmeCommand, reply: &mut [u8]) -> io::Result<()> {
        let mut state = self.state();
        let mut answer = |bytes: &[u8]| reply[..bytes.len()].copy_from_slice(bytes);
        let list = |ids: &[u32]| ids.iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<_>>();
        match (command.opcode, command.word_10 & 0xFF) {
            (IDENTIFY, 0x00) => answer(&state.namespace),
            (IDENTIFY, 0x01) => answer(&state.controller),
            (IDENTIFY, 0x02) => answer(&list(&state.attached)),
            (IDENTIFY, 0x10) if state.controller[256] & 0b1000 != 0 => {
                answer(&list(&[&state.attached[..], &state.detached].concat()));
            }
            (NvmeCommand::GET_LOG_PAGE, 0x81) => {
                state.advance();
                let progress = if state.status == RUNNING { state.step * 0x4000 } else { 0xFFFF };
                answer([progress, state.status].map(u16::to_le_bytes).as_flattened());
            }
            (FORMAT | SANITIZE, _) if state.status == RUNNING => return Err(status(0x1D)),
            (FORMAT, _) if command.namespace == 1 && !state.fails => {
                state.erases.push(command);
                // With no secure erase, a Format need not touch the data.
                if command.word_10 >> 9 & 0b111 != 0 {
                    state.erase();
                }
            }
            (SANITIZE, action) if command.namespace == 0 && matches!(action & 0b111, 2..=4) => {
                state.erases.push(command);
                (state.status, state.step) = (RUNNING, 0);
            }
            _ => return Err(status(0x02)),
        }
        Ok(())
    }
}

impl Medium for Model {
    fn size(&self) -> u64 {
        SIZE as u64
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        buffer.copy_from_slice(&self.for_io()?.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn write(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.for_io()?;
        state.status &= !NOTHING_WRITTEN;
        state.bytes[offset as usize..][..buffer.len()].copy_from_slice(buffer);
        Ok(())
    }

    fn backing(&self) -> Backing {
        Backing::Allocated
    }

    fn supports(&self, _: Offload) -> bool {
        false
    }

    fn offload(&self, _: Offload, _: Range<u64>) -> io::Result<()> {
        Err(status(0x01))
    }

    fn flush(&self) -> io::Result<()> {
        self.for_io().map(drop)
    }
}

#[test]
fn both_commands_reach_the_spare_blocks_and_leave_zeros() {
    for (how, blank) in
        [(NvmeFormat, 0), (NvmeSanitize, 0), (NvmeFormat, 0xFF), (NvmeSanitize, 0xFF)]
    {
        let (drive, control) = (Model::new(|drive| drive.blank = blank), Control::default());
        let Finished { report, method, reach } = drive.erase(how, None, &control).unwrap();
        assert!(drive.is_blank() && !report.data_may_remain && !report.resumed, "{report:?}");
        assert_eq!((method, reach), (how.to_string(), Reach::Sanitized));
        assert_eq!(report.fallback.unwrap().contains("zero followed"), blank != 0);
        assert_eq!(control.progress().done, SIZE as u64);
    }
}

#[test]
fn a_command_that_could_reach_further_or_is_lacking_is_refused() {
    type Change = fn(&mut State);
    let cases: [(Change, &str); 5] = [
        (|drive| drive.attached.push(2), "only namespace"),
        (|drive| drive.detached.push(7), "only namespace"),
        (|drive| drive.namespace[30] = 1, "may share"),
        (|drive| (drive.controller[256], drive.controller[76]) = (0b10, 0b10), "cannot be seen"),
        (|drive| (drive.controller[256], drive.controller[328]) = (0, 0), "has no"),
    ];
    for (change, words) in cases {
        for how in [NvmeFormat, NvmeSanitize] {
            let refusal = Model::new(change).order(how).unwrap_err();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}

#[test]
fn the_commands_keep_the_sector_format_and_use_what_the_drive_has() {
    // Format 0x23 with metadata in line; protection type 1, first.
    let drive = Model::new(|drive| {
        (drive.namespace[26], drive.namespace[29], drive.controller[524]) = (0x53, 0x09, 0b100);
    });
    assert_eq!(drive.order(NvmeFormat).unwrap().command.word_10, 0x2533);
    for (can, word_10) in [(0b111, 0x02), (0b101, 0x04), (0b100, 0x13)] {
        let drive = Model::new(|drive| drive.controller[328] = can);
        assert_eq!(drive.order(NvmeSanitize).unwrap().command.word_10, word_10);
    }
}

#[test]
fn a_drive_that_only_says_so_has_erased_nothing_even_if_it_is_mostly_blank() {
    for how in [NvmeFormat, NvmeSanitize] {
        let drive = Model::new(|drive| (drive.lies, drive.bytes) = (true, vec![0; SIZE]));
        let error = drive.erase(how, None, &Control::default()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::VerificationFailed, "{error}");
    }
}

#[test]
fn a_failure_falls_back_on_nothing_and_the_next_attempt_mends_it() {
    for how in [NvmeFormat, NvmeSanitize] {
        let drive = Model::new(|drive| drive.fails = true);
        drive.erase(how, None, &Control::default()).unwrap_err();
        assert!(drive.state().bytes.contains(&SECRET));
        drive.state().fails = false;
        drive.erase(how, None, &Control::default()).unwrap();
        assert!(drive.is_blank());
    }
}

#[test]
fn a_sanitize_is_followed_to_its_end_after_a_restart() {
    for (has_ended, has_checkpoint) in [(false, true), (false, false), (true, true)] {
        let (drive, checkpoint) = Model::interrupted();
        if has_ended {
            (0..STEPS).for_each(|_| drive.state().advance());
        }
        let checkpoint = checkpoint.filter(|_| has_checkpoint);
        assert!(drive.erase(NvmeSanitize, checkpoint, &Control::default()).unwrap().report.resumed);
        assert!(drive.is_blank() && drive.state().erases.len() == 1);
    }
}

#[test]
fn an_old_success_is_not_taken_for_a_new_one() {
    for is_written_since in [false, true] {
        let (drive, checkpoint) = Model::interrupted();
        (0..STEPS).for_each(|_| drive.state().advance());
        if is_written_since {
            drive.write(&[SECRET], 3 * BLOCK / 2).unwrap();
        }
        let checkpoint = checkpoint.filter(|_| is_written_since);
        assert!(
            !drive.erase(NvmeSanitize, checkpoint, &Control::default()).unwrap().report.resumed
        );
        assert!(drive.is_blank() && drive.state().erases.len() == 2);
    }
}
