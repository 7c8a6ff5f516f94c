//! All that a move asks of the machine: connections between agents, and copying over them. The simulator has its own.

use std::io;
use std::net::IpAddr;

use holystone_api::moves::Source;
use holystone_pool::Loan;
use holystone_transfer::{CancellationToken, Connection, Data, Key, Meter, Round};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

use super::Failure;
use super::volume::OwnVolume;
use crate::run::Agent;

#[allow(async_fn_in_trait, reason = "moves run on the agent's one thread")]
pub trait Carrier {
    type Key;
    type Listener;
    type Socket;
    type Connection: AsyncRead + AsyncWrite + Unpin;
    type Volume;

    /// A new one, and its public half.
    fn key(&self) -> io::Result<(Self::Key, String)>;

    /// With its address.
    async fn listen(&self) -> io::Result<(Self::Listener, String)>;

    async fn accept(&self, listener: &mut Self::Listener) -> io::Result<Self::Socket>;

    /// Fails unless the other side has `peers_key`.
    async fn admit(
        &self,
        key: &Self::Key,
        socket: Self::Socket,
        peers_key: &str,
    ) -> io::Result<Self::Connection>;

    async fn connect(&self, key: &Self::Key, source: &Source) -> Result<Self::Connection, Failure>;

    async fn open(&self, volume: &OwnVolume, to_write: bool) -> Result<Self::Volume, Failure>;

    /// As [`holystone_transfer::send`].
    async fn send(
        &self,
        connection: Self::Connection,
        volume: Self::Volume,
        stop: &CancellationToken,
    ) -> io::Result<()>;

    /// As [`holystone_transfer::receive`].
    async fn receive(
        &self,
        connection: Self::Connection,
        volume: Self::Volume,
        round: Round,
        meter: &Meter,
        stop: &CancellationToken,
    ) -> io::Result<bool>;
}

/// The real one.
pub(in crate::run) struct Network<'a> {
    pub agent: &'a Agent,
    pub address: IpAddr,
}

impl Carrier for Network<'_> {
    type Key = Key;
    type Listener = TcpListener;
    type Socket = TcpStream;
    type Connection = Connection;
    type Volume = (Data, Option<Loan>);

    fn key(&self) -> io::Result<(Key, String)> {
        let key = Key::generate()?;
        let public = key.public.clone();
        Ok((key, public))
    }

    async fn listen(&self) -> io::Result<(TcpListener, String)> {
        let listener = TcpListener::bind((self.address, 0)).await?;
        let address = listener.local_addr()?.to_string();
        Ok((listener, address))
    }

    async fn accept(&self, listener: &mut TcpListener) -> io::Result<TcpStream> {
        Ok(listener.accept().await?.0)
    }

    async fn admit(&self, key: &Key, socket: TcpStream, peers_key: &str) -> io::Result<Connection> {
        key.accept(socket, peers_key).await
    }

    async fn connect(&self, key: &Key, source: &Source) -> Result<Connection, Failure> {
        Ok(key.connect(source.address.parse()?, &source.public_key).await?)
    }

    async fn open(&self, volume: &OwnVolume, to_write: bool) -> Result<Self::Volume, Failure> {
        volume.open(self.agent, to_write).await
    }

    async fn send(
        &self,
        connection: Connection,
        (data, loan): Self::Volume,
        stop: &CancellationToken,
    ) -> io::Result<()> {
        // A task of its own keeps the loan until the data is closed, also if this future is dropped.
        let stop = stop.clone();
        tokio::spawn(
            async move { (holystone_transfer::send(connection, data, stop).await, loan).0 },
        )
        .await?
    }

    async fn receive(
        &self,
        connection: Connection,
        (data, _loan): Self::Volume,
        round: Round,
        meter: &Meter,
        stop: &CancellationToken,
    ) -> io::Result<bool> {
        holystone_transfer::receive(connection, data, round, meter.clone(), stop.clone()).await
    }
}
