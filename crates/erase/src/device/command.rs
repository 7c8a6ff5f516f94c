//! Running an administrator's own cleaner command.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::control::CANCEL_LATENCY;
use crate::error::Context;
use crate::target::{self, Device};
use crate::{Control, Error, Result, sys};

const OUTPUT_KEPT: usize = 4096;
/// What a pipe holds, so that one read empties it.
const PIPE_CAPACITY: usize = 64 << 10;

/// Returns the end of the command's output.
///
/// The command inherits `lock`. So whatever survives it, or us, keeps other erasers away.
pub fn run(argv: &[String], device: &Device, lock: OwnedFd, control: &Control) -> Result<String> {
    control.proceed()?;
    let (mut child, pipe) =
        spawn(argv, device, &lock).trying_to(format_args!("run the cleaner command {argv:?}"))?;
    control.update().destroyed = true;
    let mut output = Output { pipe: Some(pipe), tail: Vec::new() };
    let watched = watch(&child, &mut output, control);
    // The child is not reaped yet, so its group's ID cannot have been given to another.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let _ = child.kill();
    let status = child.wait().trying_to("wait for the cleaner command")?;
    drop(lock);
    // Succeeds only once every process that the command started has let go.
    let alone = target::lock_device(device, control);
    watched?;
    output.collect().trying_to("read the cleaner's output")?;
    let output = String::from_utf8_lossy(&output.tail).into_owned();
    if status.success() {
        alone.map(|_| output)
    } else {
        Err(Error::CommandFailed { status, output })
    }
}

fn spawn(argv: &[String], device: &Device, lock: &OwnedFd) -> io::Result<(Child, PipeReader)> {
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        // The node that was checked, not a link that could be pointed elsewhere.
        .env("LOCAL_PV_BLKDEVICE", &device.path)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0);
    Ok((sys::spawn_tethered(command, lock.as_fd())?, reader))
}

/// Collects output until the child has ended.
fn watch(child: &Child, output: &mut Output, control: &Control) -> Result<()> {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let id = || WaitId::Pid(Pid::from_child(child));
    while waitid(id(), peek).trying_to("wait for the cleaner command")?.is_none() {
        control.proceed()?;
        output.collect().trying_to("read the cleaner's output")?;
    }
    Ok(())
}

struct Output {
    pipe: Option<PipeReader>,
    tail: Vec<u8>,
}

impl Output {
    /// Waits a moment for more.
    fn collect(&mut self) -> io::Result<()> {
        let timeout = Timespec { tv_sec: 0, tv_nsec: CANCEL_LATENCY.subsec_nanos().into() };
        let mut waiting: Vec<_> =
            self.pipe.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect();
        let ready = match poll(&mut waiting, Some(&timeout)) {
            Err(Errno::INTR) => 0,
            result => result?,
        };
        if let Some(pipe) = self.pipe.as_mut().filter(|_| ready > 0) {
            let mut buffer = vec![0; PIPE_CAPACITY];
            match pipe.read(&mut buffer)? {
                0 => self.pipe = None,
                length => self.tail.extend(&buffer[..length]),
            }
            self.tail.drain(..self.tail.len().saturating_sub(OUTPUT_KEPT));
        }
        Ok(())
    }
}
