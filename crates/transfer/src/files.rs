//! A volume with files: rsync at each end, whose talk is passed through the connection.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Stdio;

use rustix::net::sockopt::set_socket_send_buffer_size_force;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Command;

use crate::{BUFFER, CancellationToken, Connection, Data, Meter, Round, unless_stopped};

const SCRIPT: &str = include_str!("rsync.sh");
/// Of what rsync prints. A tenant decides how many files it has to name.
const KEPT_OUTPUT: u64 = 600;
/// With the kernel's default, rsync and the relay keep waiting for each other.
const SOCKET_BUFFER: usize = 2 << 20;

pub async fn send(connection: Connection, data: &Data, stop: &CancellationToken) -> io::Result<()> {
    run(command(data), connection, None, stop).await.map(drop)
}

pub async fn receive(
    connection: Connection,
    data: &Data,
    round: Round,
    meter: &Meter,
    stop: &CancellationToken,
) -> io::Result<bool> {
    let options = match round {
        // In place, a file that fills most of the volume can be updated too.
        Round::Early | Round::Late => "--inplace",
        Round::Check => "--dry-run --itemize-changes",
        Round::Repair => "--inplace --checksum",
    };
    let mut command = command(data);
    // 24 says that files have vanished meanwhile.
    command
        .env("RSYNC_OPTIONS", options)
        .env("HARMLESS_EXIT_CODE", if round == Round::Early { "24" } else { "0" });
    command.env("FORGET_LINKS", if round == Round::Late { "yes" } else { "" });
    command.env("COMPARE_CONTENT", if round == Round::Check { "yes" } else { "" });
    let differences = run(command, connection, Some(meter), stop).await?;
    Ok(round == Round::Check && differences.is_empty())
}

/// The volume is reached through its open file, so a path that has changed since cannot lead to another.
fn command(data: &Data) -> Command {
    let path =
        |file: &std::fs::File| format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    let mut command = Command::new("unshare");
    // As a slave, the namespace does not keep other volumes mounted that the node unmounts.
    command
        .args(["--mount", "--propagation=slave", "sh", "-c", SCRIPT, "rsync.sh"])
        .env_remove("RSYNC_OPTIONS");
    match data {
        // The working folder is carried into the new namespace, unlike an open file.
        Data::Folder(folder) => command.current_dir(path(folder)).args(["--bind", "."]),
        Data::Filesystem { device, kind, options } => command.args([
            "-t",
            kind,
            "-o",
            &[&options[..], &["rw".into()]].concat().join(","),
            &path(device),
        ]),
        Data::Blocks(_) => &mut command,
    };
    command
}

/// Returns the start of its standard output. The receiver has a `meter`.
async fn run(
    mut command: Command,
    connection: Connection,
    meter: Option<&Meter>,
    stop: &CancellationToken,
) -> io::Result<String> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    for socket in [&ours, &theirs] {
        // Without CAP_NET_ADMIN the copy is only slower.
        let _ = set_socket_send_buffer_size_force(socket, SOCKET_BUFFER);
    }
    command
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    let mut child = command.spawn()?;
    drop(command);
    let (stdout, stderr) =
        child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let ours = UnixStream::from_std(ours)?;
    let supervise = async {
        let own_meter = meter.cloned().unwrap_or_default();
        let relayed = tokio::select! {
            relayed = unless_stopped(stop, relay(connection, ours, &own_meter)) => relayed,
            // A sender's last bytes are still on their way when it ends.
            ended = child.wait(), if meter.is_some() => ended.map(drop),
        };
        // The child has an ID until it has been waited for, and so long that is its group's.
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if let Some(group) = group.filter(|_| stop.is_cancelled()) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        relayed
    };
    // Each of rsync's processes has these pipes, so none is left once they have ended.
    let (relayed, output, errors) = tokio::join!(supervise, start_of(stdout), start_of(stderr));
    if !child.wait().await?.success() {
        let broken = relayed.err().map(|error| format!(" (the connection: {error})"));
        return Err(io::Error::other(format!(
            "rsync failed: {}{}",
            errors?.trim(),
            broken.unwrap_or_default()
        )));
    }
    output
}

/// Until both sides have closed: closing with bytes unread would discard those that are still on their way. rsync tells
/// from its own protocol whether the end came too early.
async fn relay(connection: Connection, mut rsync: UnixStream, meter: &Meter) -> io::Result<()> {
    let ((mut incoming, mut outgoing), (from_rsync, mut to_rsync)) =
        (tokio::io::split(connection), rsync.split());
    let inwards = async {
        let mut buffer = vec![0; BUFFER];
        while let count @ 1.. = incoming.read(&mut buffer).await? {
            to_rsync.write_all(&buffer[..count]).await?;
            meter.count(count).await;
        }
        to_rsync.shutdown().await
    };
    let outwards = async {
        tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER, from_rsync), &mut outgoing)
            .await?;
        outgoing.shutdown().await
    };
    tokio::try_join!(inwards, outwards).map(drop)
}

async fn start_of(mut pipe: impl AsyncRead + Unpin) -> io::Result<String> {
    let mut start = Vec::new();
    (&mut pipe).take(KEPT_OUTPUT).read_to_end(&mut start).await?;
    tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}
