//! Running a program on the host, in a node or in a guest, such that it ends with the cluster.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::janitor::Janitor;
use crate::namespaces::Namespaces;
use crate::process::Process;
use crate::programs::search_path;

/// All that a program inherits: no proxy setting or credential of the user's may reach it.
const INHERITED_VARIABLES: [&str; 3] = ["RUST_BACKTRACE", "RUST_LOG", "LLVM_PROFILE_FILE"];

/// A program to run, from [`Cluster::command`](crate::Cluster::command),
/// [`Node::command`](crate::Node::command) or [`Guest::command`](crate::Guest::command).
///
/// Its environment holds `PATH`, a `HOME` inside the cluster's folder, and the admin's
/// `KUBECONFIG`.
#[derive(Clone)]
#[must_use]
pub struct Command {
    janitor: Arc<Janitor>,
    namespaces: Option<Arc<Namespaces>>,
    /// The arguments with which `ssh` reaches the guest that it is to run in.
    ssh: Option<Vec<OsString>>,
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    input: Vec<u8>,
}

/// How a program ended and what it printed.
#[derive(Clone, Debug)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Command {
    pub(crate) fn new(janitor: &Arc<Janitor>, program: impl AsRef<OsStr>) -> Self {
        let program = program.as_ref().into();
        Self {
            janitor: janitor.clone(),
            namespaces: None,
            ssh: None,
            program,
            args: vec![],
            env: vec![],
            input: vec![],
        }
    }

    pub(crate) fn inside(mut self, namespaces: Option<&Arc<Namespaces>>) -> Self {
        self.namespaces = namespaces.cloned();
        self
    }

    pub(crate) fn through_ssh(mut self, arguments: Vec<OsString>) -> Self {
        self.ssh = Some(arguments);
        self
    }

    /// Adds `--name=path`.
    pub(crate) fn path_flag(self, name: &str, path: impl AsRef<Path>) -> Self {
        self.arg(format!("--{name}={}", path.as_ref().display()))
    }

    /// Adds an argument.
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    /// Adds arguments.
    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Uses another kubeconfig than the admin's: a proxy's or a ServiceAccount's.
    pub fn kubeconfig(self, path: impl AsRef<Path>) -> Self {
        self.env("KUBECONFIG", path.as_ref())
    }

    /// Sets its standard input, which is otherwise empty.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// Runs it to its end and returns its standard output. Any status but 0 is an error.
    pub async fn run(&self) -> Result<String> {
        let Output { status, stdout, stderr } = self.output().await?;
        ensure!(
            status.success(),
            "{} {:?}: {status}\n{stdout}{stderr}",
            self.program.display(),
            self.args
        );
        Ok(stdout)
    }

    /// Runs it to its end, whatever its status.
    pub async fn output(&self) -> Result<Output> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let status = self.local("-T").start(&stdout, &stderr, PathBuf::new())?.ended().await?;
        Ok(Output { status, stdout: read_back(stdout)?, stderr: read_back(stderr)? })
    }

    /// Starts it in the background, with its output in a new log file named after `name`.
    pub fn spawn(&self, name: &str) -> Result<Process> {
        let path = self.janitor.logs().join(format!("{}.log", self.janitor.unique(name)));
        let log = File::options().create_new(true).append(true).open(&path)?;
        // Only with a terminal does sshd end a program whose client has gone.
        self.local("-tt").start(&log, &log, path)
    }

    /// What to start on this machine: for a guest's program `ssh`, with this `terminal` flag.
    fn local(&self, terminal: &str) -> Self {
        let Some(ssh) = &self.ssh else { return self.clone() };
        let mut line = String::from("exec env NO_COLOR=1");
        for (name, value) in &self.env {
            line += &format!(" {}={}", quoted(name), quoted(value));
        }
        for word in std::iter::once(&self.program).chain(&self.args) {
            line += &format!(" {}", quoted(word));
        }
        let client = Self::new(&self.janitor, "ssh").inside(self.namespaces.as_ref());
        client.arg(terminal).args(ssh).arg(line).stdin(self.input.clone())
    }

    fn start(&self, stdout: &File, stderr: &File, log: PathBuf) -> Result<Process> {
        let (mut command, pid_namespace) = match &self.namespaces {
            Some(namespaces) => {
                let mut nsenter = namespaces.nsenter()?;
                nsenter.arg(&self.program);
                (nsenter, namespaces.pid_namespace()?)
            }
            None => (std::process::Command::new(&self.program), None),
        };
        // A node's processes cannot see the cluster's group, and end with their node instead.
        let process_group =
            if pid_namespace.is_some() { 0 } else { self.janitor.process_group()? };
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(&self.input)?;
        stdin.rewind()?;
        command
            .args(&self.args)
            .env_clear()
            .envs(
                INHERITED_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
            )
            .env("PATH", search_path())
            .env("HOME", self.janitor.folder("home")?)
            .envs(self.env.iter().cloned())
            .process_group(process_group)
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        Process::start(command, pid_namespace, log)
    }
}

/// One word for a shell.
fn quoted(word: &OsStr) -> String {
    format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))
}

fn read_back(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
