//! `holystone erase`, run as a person or a cleanup Job runs it.
#![allow(clippy::unwrap_used, clippy::panic, reason = "these are tests")]

#[path = "../crates/erase/tests/support/mod.rs"]
mod support;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use holystone_erase::{Action, Check, ErrorKind, Failure, Outcome};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use support::{Loop, MARKER, MIB, names_in, wait_until};
use tempfile::{NamedTempFile, TempDir};

const HOLYSTONE: &str = env!("CARGO_BIN_EXE_holystone");

fn erase(options: &str) -> Command {
    let mut command = Command::new(HOLYSTONE);
    command.env_remove("LOCAL_PV_BLKDEVICE").env_remove("LOCAL_PV_FILESYSTEM");
    command.arg("erase").args(options.split_whitespace());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Checks the exit code, and returns stdout and stderr.
fn exits(code: i32, command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(code), "{stdout}{stderr}");
    (stdout, stderr)
}

fn failure(json: &str) -> Failure {
    match serde_json::from_str(json).unwrap() {
        Outcome::Failed(failure) => failure,
        Outcome::Erased(report) => panic!("{report:?}"),
    }
}

fn volume() -> TempDir {
    let folder = TempDir::new().unwrap();
    (0..20).for_each(|name| fs::write(folder.path().join(name.to_string()), MARKER).unwrap());
    folder
}

fn is_intact(volume: &Path) -> bool {
    names_in(volume).len() == 20
}

/// `None` skips the test, except in CI.
fn device() -> Option<Loop> {
    let Err(obstacle) = support::can_attach_loop_devices() else {
        return Some(Loop::filled(4 * MIB));
    };
    assert!(!support::in_ci(), "this test {obstacle}");
    // Past the test runner's capture, so that it is seen.
    let test = std::thread::current();
    let _ = writeln!(std::io::stderr(), "skipped {}: {obstacle}", test.name().unwrap());
    None
}

/// A process that does not outlive a failed test.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn it_empties_a_folder_only_when_told_to() {
    let volume = volume();
    assert!(exits(1, erase("").arg(volume.path())).1.contains("--yes"));
    assert!(exits(0, erase("--yes --dry-run").arg(volume.path())).0.starts_with("Would remove"));
    assert!(is_intact(volume.path()));
    let (stdout, _) = exits(0, erase("--yes").arg(volume.path()));
    assert_eq!(stdout, "Removed 20 files and folders; the folder is empty. Level: Unlinked.\n");
    assert!(names_in(volume.path()).is_empty());
}

/// Answers the question on a terminal, after `meanwhile`. Returns all that the terminal showed.
fn answer(options: &str, path: &Path, answer: &str, meanwhile: impl FnOnce()) -> String {
    let mut script = Command::new("script");
    script.args(["-qec", &format!(r#""$HOLYSTONE" erase {options} "$VOLUME""#), "/dev/null"]);
    script.env("HOLYSTONE", HOLYSTONE).env("VOLUME", path).env("TERM", "xterm");
    let mut running = Running(script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut screen = BufReader::new(running.0.stdout.take().unwrap());
    let mut shown = Vec::new();
    screen.read_until(b']', &mut shown).unwrap();
    assert!(shown.ends_with(b"[y/N]"), "{}", shown.escape_ascii());
    meanwhile();
    writeln!(running.0.stdin.as_ref().unwrap(), "{answer}").unwrap();
    screen.read_to_end(&mut shown).unwrap();
    String::from_utf8(shown).unwrap()
}

#[test]
fn a_terminal_is_asked_and_shown_a_bar() {
    let volume = volume();
    assert!(answer("", volume.path(), "", || ()).contains("nothing was erased"));
    assert!(is_intact(volume.path()));
    let shown = answer("--bandwidth 65536", volume.path(), "y", || ());
    assert!(shown.contains('░') && shown.contains("Removed 20"), "{shown}");
}

#[test]
fn the_answer_is_for_the_disk_that_was_named() {
    let (asked, other, links) = (volume(), volume(), TempDir::new().unwrap());
    let link = links.path().join("link");
    symlink(asked.path(), &link).unwrap();
    let shown = answer("", &link, "y", || {
        fs::remove_file(&link).unwrap();
        symlink(other.path(), &link).unwrap();
    });
    assert!(shown.contains("expected the disk") && is_intact(other.path()), "{shown}");
}

#[test]
fn a_job_gets_its_disk_from_the_environment_and_leaves_a_report() {
    let (volume, report_file) = (volume(), NamedTempFile::new().unwrap());
    let plan = exits(0, erase("--dry-run -o json").arg(volume.path())).0;
    let plan: Value = serde_json::from_str(&plan).unwrap();
    let mode = || volume.path().metadata().unwrap().permissions().mode();
    let found_mode = mode();
    fs::set_permissions(volume.path(), PermissionsExt::from_mode(0o1777)).unwrap();
    let job = |code, identity: &str| {
        let mut job = erase("--yes -o json --report-file");
        job.arg(report_file.path()).env("LOCAL_PV_FILESYSTEM", volume.path());
        job.args([
            "--identity",
            identity,
            "--root-attributes",
            &plan["rootAttributes"].to_string(),
        ]);
        let (stdout, _) = exits(code, &mut job);
        assert_eq!(stdout.trim_end(), fs::read_to_string(&report_file).unwrap());
        stdout
    };

    let refusal = failure(&job(1, "fs:another"));
    assert_eq!((refusal.kind, refusal.destroyed), (ErrorKind::WrongIdentity, false));
    assert!(is_intact(volume.path()));
    let outcome = serde_json::from_str(&job(0, plan["identity"]["id"].as_str().unwrap())).unwrap();
    assert!(matches!(outcome, Outcome::Erased(report) if report.files == 20));
    assert_eq!(mode(), found_mode);
}

#[test]
fn unclear_requests_erase_nothing() {
    let volume = volume();
    let (device, folder) =
        (("LOCAL_PV_BLKDEVICE", volume.path()), ("LOCAL_PV_FILESYSTEM", volume.path()));
    for variables in [&[][..], &[device], &[device, folder]] {
        exits(1, erase("--yes").envs(variables.iter().copied()));
    }
    for options in
        ["--method shred:0", "--verify no", "--root-attributes {}", "--method zero -- true"]
    {
        exits(2, erase(&format!("--yes {options}")).envs([folder]));
    }
    exits(1, erase("--yes -- /scripts/shred.sh many").envs([folder]));
    exits(1, erase("--yes --report-file /no/such/folder/report").envs([folder]));
    assert!(is_intact(volume.path()));
}

#[test]
fn system_folders_are_refused() {
    for path in ["/", "/etc", "/usr/lib/.."] {
        let (stdout, stderr) = exits(1, erase("--dry-run -o json").arg(path));
        assert_eq!(failure(&stdout).kind, ErrorKind::SystemFolder);
        assert_eq!(stderr.lines().count(), 1);
    }
}

#[test]
fn a_failure_is_not_hidden_by_a_closed_pipe() {
    let (volume, (reader, writer)) = (volume(), std::io::pipe().unwrap());
    drop(reader);
    exits(1, erase("--yes -o json --identity another").arg(volume.path()).stdout(writer));
}

#[test]
fn a_signal_cancels_and_is_reported() {
    for signal in [Signal::TERM, Signal::INT] {
        let volume = volume();
        let command = erase("--yes -o json --bandwidth 1").arg(volume.path()).spawn();
        let mut running = Running(command.unwrap());
        let mut log = BufReader::new(running.0.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(log.any(|line| line.starts_with("1 removed")));
        kill_process(Pid::from_child(&running.0), signal).unwrap();
        assert_eq!(log.last().unwrap(), "error: cancelled; the disk is partly erased");
        let failure = failure(&std::io::read_to_string(running.0.stdout.take().unwrap()).unwrap());
        assert_eq!((failure.kind, failure.destroyed), (ErrorKind::Cancelled, true));
        assert_eq!(running.0.wait().unwrap().code(), Some(1));
    }
}

#[test]
fn a_device_is_erased_unless_it_is_in_use() {
    let Some(device) = device() else { return };
    let user = Loop::over(&device.path, "");
    assert!(exits(1, erase("--yes").arg(&device.path)).1.contains("in use"));
    assert!(!device.is_zero());
    drop(user);
    wait_until(|| holystone_erase::in_use(&device.path).unwrap().is_none());
    let mut job = erase("--yes -o json --verify full -- /scripts/shred.sh 1");
    let (stdout, _) = exits(0, job.env("LOCAL_PV_BLKDEVICE", &device.path));
    let Outcome::Erased(report) = serde_json::from_str(&stdout).unwrap() else {
        panic!("{stdout}")
    };
    assert_eq!((report.action, report.check), (Action::Shred(1), Check::Full));
    assert!(device.is_zero());
    let (stdout, _) = exits(0, erase("--yes --method signatures").arg(&device.path));
    assert!(stdout.contains("Data may remain"));
}

#[test]
fn a_cleaner_command_is_heard_and_dies_with_the_eraser() {
    let Some(device) = device() else { return };
    let cleaner = |script| {
        let mut command = erase("--yes");
        command.arg(&device.path).args(["--", "sh", "-c", script]);
        command
    };
    assert!(exits(1, &mut cleaner("echo no luck; exit 9")).1.contains("\nno luck\n"));

    let script = r#"printf "$0" > "$LOCAL_PV_BLKDEVICE"; exec sleep 60"#;
    let running = Running(cleaner(script).arg(str::from_utf8(MARKER).unwrap()).spawn().unwrap());
    wait_until(|| device.is_marked(0));
    drop(running);
    // A surviving cleaner would still hold the lock.
    exits(0, erase("--yes").arg(&device.path));
}

#[test]
fn sixty_four_descriptors_are_enough() {
    for taken_by_others in [0, 46] {
        let volume = TempDir::new().unwrap();
        for branch in 0..100 {
            fs::create_dir_all(volume.path().join(format!("{branch}/").repeat(20))).unwrap();
        }
        let script =
            r#"ulimit -n 64; for _ in $(seq "$0"); do exec {fd}</dev/null; done; exec "$@""#;
        let mut command = Command::new("bash");
        command.args(["-c", script, &taken_by_others.to_string(), HOLYSTONE, "erase", "--yes"]);
        exits(0, command.arg(volume.path()));
        assert!(names_in(volume.path()).is_empty());
    }
}

#[test]
fn large_xattrs_are_removed_in_little_memory() {
    let Some(_is_root) = device() else { return };
    let folder = TempDir::new().unwrap();
    // 125 MiB of values, and an eraser that may have 64 MiB of data.
    let script = r#"mount -t tmpfs -o size=1m,nr_inodes=200k tmpfs "$1"; cd "$1"
        value=$(head -c 65536 /dev/zero | tr '\0' x)
        { echo '# file: .'; for n in $(seq 2000); do echo "trusted.$n=\"$value\""; done; } | setfattr --restore=-
        getfattr -m ^trusted . | grep -c trusted
        prlimit --data=67108864 "$0" erase --yes . --root-attributes='{"uid":0,"gid":0,"mode":493}' >&2
        getfattr -m ^trusted ."#;
    holystone_lab::install_packages().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script, HOLYSTONE]).arg(folder.path());
    assert_eq!(exits(0, &mut command).0, "2000\n");
}
