//! A cluster's folders and process group, and the supervisor that removes them however this process
//! ends.

use std::io::Write;
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{lock, programs::search_path};

pub(crate) struct Janitor {
    state: PathBuf,
    logs: PathBuf,
    process_group: i32,
    serial: AtomicUsize,
    running: Mutex<Option<Supervisor>>,
}

struct Supervisor {
    script: Child,
    /// Leads the process group, so that its id cannot be reused before the script kills it.
    anchor: Child,
}

impl Janitor {
    pub fn start() -> Result<Self> {
        // Not /tmp, which is often in memory: disks' backing files live here.
        let parent = fs::canonicalize(env::var_os("TMPDIR").unwrap_or_else(|| "/var/tmp".into()))?;
        let state = tempfile::Builder::new()
            .prefix("holystone-lab-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(&parent)?
            .keep();
        let logs = state.with_extension("logs");

        // Each has a process group of its own, out of reach of the terminal's Ctrl-C.
        let mut script = Command::new("sh")
            .args(["-c", include_str!("janitor.sh"), "janitor"])
            .args([&state, &logs])
            .env("PATH", search_path())
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("starting the clean-up script")?;
        let anchor = Command::new("cat")
            .process_group(0)
            .stdin(script.stdout.take().context("the clean-up script has no output pipe")?)
            .stdout(Stdio::null())
            .spawn()?;
        let process_group = i32::try_from(anchor.id())?;
        writeln!(
            script.stdin.as_ref().context("the clean-up script has no input pipe")?,
            "{process_group}"
        )?;

        let running = Mutex::new(Some(Supervisor { script, anchor }));
        let janitor = Self { state, logs, process_group, serial: AtomicUsize::new(1), running };
        fs::create_dir(&janitor.logs)?;
        fs::set_permissions(&janitor.logs, fs::Permissions::from_mode(0o700))?;
        Ok(janitor)
    }

    pub fn state(&self) -> &Path {
        &self.state
    }

    pub fn logs(&self) -> &Path {
        &self.logs
    }

    /// The cluster's name, unique on this machine. Its cgroup has this name.
    pub fn name(&self) -> String {
        self.state.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The group that a process must join to be ended with the cluster.
    pub fn process_group(&self) -> Result<i32> {
        ensure!(lock(&self.running).is_some(), "the cluster has been shut down");
        Ok(self.process_group)
    }

    /// `stem` with a number that no other name in this cluster has.
    pub fn unique(&self, stem: &str) -> String {
        format!("{stem}-{}", self.serial.fetch_add(1, Ordering::Relaxed))
    }

    /// A folder in the state folder, created if need be.
    pub fn folder(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        ensure!(self.state.exists(), "the cluster has been shut down");
        let folder = self.state.join(name);
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    pub fn keep_logs(&self) -> &Path {
        // This fails only once the clean-up has run, when it is too late anyway.
        let _ = fs::write(self.state.join("keep-logs"), "");
        &self.logs
    }

    /// Removes everything now, and blocks until that is done.
    pub fn clean_up(&self) -> Result<()> {
        let Some(mut supervisor) = lock(&self.running).take() else { return Ok(()) };
        // `wait` first closes the script's input, which is its cue.
        let status = supervisor.script.wait()?;
        supervisor.anchor.wait()?;
        ensure!(status.success(), "could not remove everything of {}", self.state.display());
        Ok(())
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // The script has already said on stderr what it could not remove.
        let _ = self.clean_up();
    }
}
