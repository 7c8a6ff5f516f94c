//! External cleaner commands.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use holystone_erase::*;
use rustix::process::{Pid, Signal, kill_process};

use crate::calls::*;
use crate::support::*;

tests![
    a_command_can_claim_the_checked_device,
    a_failure_keeps_the_end_of_the_output,
    a_missing_program_destroys_nothing,
    a_command_excludes_other_erasers_and_dies_on_cancel,
    a_process_that_escapes_blocks_the_disk,
];

/// The script finds `argument` in `$0`.
fn shell(script: &str, argument: &Path) -> Request {
    by(Method::Command(["sh", "-c", script, argument.to_str().unwrap()].map(String::from).into()))
}

fn pid_in(file: &Path) -> Option<Pid> {
    Pid::from_raw(fs::read_to_string(file).ok()?.strip_suffix('\n')?.parse().ok()?)
}

fn a_command_can_claim_the_checked_device() {
    let (device, links) = (Loop::new(8 * MIB), Mounted::tmpfs());
    let link = links.path.join("a link");
    symlink(&device.path, &link).unwrap();
    let script =
        r#"mkfs.ext2 -q "$LOCAL_PV_BLKDEVICE" && echo "$LOCAL_PV_BLKDEVICE" && ionice >&2"#;
    let report = erased(&link, &Request { idle_priority: true, ..shell(script, &link) });
    assert_eq!(report.output, format!("{}\nidle\n", device.path.display()));
    assert_eq!((report.check, report.data_may_remain), (Check::None, true));
    assert!(!clean(&link));
}

fn a_failure_keeps_the_end_of_the_output() {
    let (device, control) = (Loop::new(MIB), Control::default());
    let request = shell("seq 100000; echo the reason >&2; exit 3", &device.path);
    let Err(Error::CommandFailed { status, output }) = erase(&device.path, &request, &control)
    else {
        panic!("the command did not fail");
    };
    assert_eq!(status.code(), Some(3));
    assert!(output.ends_with("100000\nthe reason\n") && output.len() <= 4096);
    assert!(control.progress().destroyed);
}

fn a_missing_program_destroys_nothing() {
    let device = Loop::new(MIB);
    for argv in [vec![], vec!["/no/such/cleaner".to_owned()]] {
        assert_eq!(refusal(&device.path, &by(Method::Command(argv))).kind(), ErrorKind::Io);
    }
}

fn a_command_excludes_other_erasers_and_dies_on_cancel() {
    let (device, scratch) = (Loop::new(MIB), Mounted::tmpfs());
    let file = scratch.path.join("pid");
    let request = shell(r#"sleep 60 & echo $! > "$0"; wait"#, &file);
    interrupt(&device.path, &request, &Control::default(), || {
        wait_until(|| pid_in(&file).is_some());
        assert!(matches!(refusal(&device.path, &Request::default()), Error::InUse(Use::Locked)));
    });
    // The grandchild had the lock, so this shows that it has ended too.
    erased(&device.path, &Request::default());
}

fn a_process_that_escapes_blocks_the_disk() {
    let (device, scratch) = (Loop::new(MIB), Mounted::tmpfs());
    let file = scratch.path.join("pid");
    let script =
        r#"setsid sh -c 'echo $$ > "$0"; exec sleep 60' "$0" & until [ -s "$0" ]; do :; done"#;
    let result = erase(&device.path, &shell(script, &file), &Control::default());
    kill_process(pid_in(&file).unwrap(), Signal::KILL).unwrap();
    assert!(matches!(result, Err(Error::InUse(Use::Locked))), "{result:?}");
    erased(&device.path, &Request::default());
}
