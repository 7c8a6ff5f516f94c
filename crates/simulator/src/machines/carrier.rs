//! The connections between agents, and the copying of a disk's data over them.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{self, UnboundedReceiver};
use holystone_agent::simulation::{Carrier, Failure, OwnVolume};
use holystone_api::moves::Source;
use holystone_runtime::Clock;
use holystone_transfer::{CancellationToken, Meter, Round};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::NodeHost;
use super::disk::Snapshot;
use crate::Guard;
use crate::clock::VirtualClock;

/// Each of a round's two halves takes this long, and anything can happen meanwhile.
const HALF_A_ROUND: Duration = Duration::from_millis(20);

pub struct Wire {
    pub host: NodeHost,
    pub clock: VirtualClock,
}

pub struct Socket {
    stream: DuplexStream,
    own_key: String,
    expected_key: String,
}

impl Carrier for Wire {
    type Key = String;
    type Listener = UnboundedReceiver<Socket>;
    type Socket = Socket;
    type Connection = DuplexStream;
    /// The disk's id.
    type Volume = String;

    fn key(&self) -> io::Result<(String, String)> {
        let key = format!("key of {} at {:?}", self.host.agent, self.clock.elapsed());
        Ok((key.clone(), key))
    }

    async fn listen(&self) -> io::Result<(Self::Listener, String)> {
        let (listeners, (sender, receiver)) =
            (&mut self.host.machines.lock().listeners, mpsc::unbounded());
        let address = format!("{}:{}", self.host.node, listeners.len());
        listeners.insert(address.clone(), sender);
        Ok((receiver, address))
    }

    async fn accept(&self, listener: &mut Self::Listener) -> io::Result<Socket> {
        listener.next().await.ok_or(io::ErrorKind::BrokenPipe.into())
    }

    async fn admit(
        &self,
        key: &String,
        socket: Socket,
        peers_key: &str,
    ) -> io::Result<DuplexStream> {
        let is_mutual = socket.own_key == peers_key && socket.expected_key == *key;
        is_mutual.then_some(socket.stream).ok_or(io::ErrorKind::PermissionDenied.into())
    }

    async fn connect(&self, key: &String, source: &Source) -> Result<DuplexStream, Failure> {
        let (ours, stream) = tokio::io::duplex(1 << 16);
        let socket =
            Socket { stream, own_key: key.clone(), expected_key: source.public_key.clone() };
        let listener = self.host.machines.lock().listeners.get(&source.address).cloned();
        listener.and_then(|it| it.unbounded_send(socket).ok()).ok_or("connection refused")?;
        Ok(ours)
    }

    async fn open(&self, volume: &OwnVolume, _: bool) -> Result<String, Failure> {
        let (machines, spec) = (self.host.machines.lock(), &volume.disk.spec);
        let disk = machines
            .disk_at(&spec.node, &spec.agent_path)
            .filter(|it| it.identity == spec.identity);
        Ok(super::disk_with(&disk.ok_or("the disk is not there")?.identity.id).to_owned())
    }

    async fn send(
        &self,
        mut connection: DuplexStream,
        disk: String,
        _: &CancellationToken,
    ) -> io::Result<()> {
        let copy = self.host.machines.lock().disks.get(&disk).map(|disk| disk.copy());
        self.clock.sleep(HALF_A_ROUND).await;
        connection.write_all(&serde_json::to_vec(&copy)?).await
    }

    async fn receive(
        &self,
        mut connection: DuplexStream,
        disk: String,
        round: Round,
        _: &Meter,
        stop: &CancellationToken,
    ) -> io::Result<bool> {
        let mut bytes = Vec::new();
        let read = stop.run_until_cancelled(connection.read_to_end(&mut bytes)).await;
        read.ok_or(io::ErrorKind::Interrupted)??;
        let copy: Snapshot = serde_json::from_slice(&bytes)?;
        if round == Round::Check {
            let is_equal =
                self.host.machines.lock().disks.get(&disk).is_some_and(|it| it.copy() == copy);
            return Ok(is_equal || self.host.removed_guard == Some(Guard::CopyCheck));
        }
        let is_lossy = self.host.machines.lock().take_lossy_round();
        for is_whole in [false, !is_lossy] {
            self.host
                .machines
                .lock()
                .disks
                .entry(disk.clone())
                .and_modify(|it| it.take_in(&copy, is_whole));
            self.clock.sleep(HALF_A_ROUND).await;
        }
        Ok(false)
    }
}
