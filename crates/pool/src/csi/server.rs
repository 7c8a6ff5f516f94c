//! The socket by which the kubelet finds the driver and calls it.

use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use holystone_api::pool::DRIVER;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixListener;
use tonic::Status;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use super::Service;
use super::wire::*;
use crate::errors::{Context, if_there};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Serves until the process ends. It fails as `WouldBlock` while another agent on the node does.
///
/// The socket stays when the agent ends, so the driver stays registered through a restart.
pub fn serve(kubelet_dir: &Path, service: Service) -> io::Result<()> {
    let folder = kubelet_dir.join("plugins_registry");
    let lock = File::create(folder.join(format!(".{DRIVER}.lock")));
    let lock = lock.trying_to(format_args!("write to the kubelet's folder {folder:?}"))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            io::Error::new(io::ErrorKind::WouldBlock, "another agent has this node's pools")
        }
        TryLockError::Error(error) => error,
    })?;
    // The kubelet sends the escaped path as the host's name, which is valid only before an `@`.
    let socket = folder.join(format!("{DRIVER}@reg.sock"));
    if_there(std::fs::remove_file(&socket))?;
    let listener = UnixListener::bind(&socket).trying_to(format_args!("listen on {socket:?}"))?;
    let service = Arc::new(service);
    tokio::spawn(async move {
        let _lock = lock;
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            let service = service.clone();
            let answer = hyper::service::service_fn(move |request| route(service.clone(), request));
            tokio::spawn(
                http2::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), answer),
            );
        }
    });
    Ok(())
}

async fn route(
    service: Arc<Service>,
    request: http::Request<Incoming>,
) -> Result<http::Response<Body>, Infallible> {
    let method = request.uri().path().to_owned();
    let call = Call { service, request };
    Ok(match method.as_str() {
        "/pluginregistration.Registration/GetInfo" => {
            call.answer(|_, ()| {
                Ok(Registration {
                    kind: "CSIPlugin".into(),
                    name: DRIVER.into(),
                    versions: vec!["1.0.0".into()],
                })
            })
            .await
        }
        "/pluginregistration.Registration/NotifyRegistrationStatus" => {
            call.answer(|service, status: RegistrationStatus| {
                service.volumes.registered(if status.registered {
                    Ok(())
                } else {
                    Err(status.error)
                });
                Ok(())
            })
            .await
        }
        "/csi.v1.Identity/GetPluginInfo" => {
            call.answer(|_, ()| {
                Ok(PluginInfo { name: DRIVER.into(), version: env!("CARGO_PKG_VERSION").into() })
            })
            .await
        }
        "/csi.v1.Identity/GetPluginCapabilities" | "/csi.v1.Identity/Probe" => {
            call.answer(|_, ()| Ok(())).await
        }
        "/csi.v1.Node/NodeGetInfo" => {
            call.answer(|service, ()| Ok(NodeInfo { node_id: service.node_name.clone() })).await
        }
        "/csi.v1.Node/NodeGetCapabilities" => call.answer(|_, ()| Ok(capabilities())).await,
        "/csi.v1.Node/NodeStageVolume" => call.answer(Service::stage).await,
        "/csi.v1.Node/NodeUnstageVolume" => call.answer(Service::unstage).await,
        "/csi.v1.Node/NodePublishVolume" => call.answer(Service::publish).await,
        "/csi.v1.Node/NodeUnpublishVolume" => call.answer(Service::unpublish).await,
        "/csi.v1.Node/NodeExpandVolume" => call.answer(Service::expand).await,
        "/csi.v1.Node/NodeGetVolumeStats" => call.answer(Service::usage).await,
        _ => Status::unimplemented(method).into_http(),
    })
}

fn capabilities() -> NodeCapabilities {
    let values = [CAN_STAGE, CAN_GIVE_USAGE, CAN_EXPAND, CAN_TELL_WRITERS_APART];
    NodeCapabilities {
        capabilities: values.map(|value| NodeCapability { rpc: Some(Numbered { value }) }).into(),
    }
}

struct Call {
    service: Arc<Service>,
    request: http::Request<Incoming>,
}

impl Call {
    /// `work` runs on a thread of its own, and so to its end even if the kubelet hangs up.
    async fn answer<Q, A>(
        self,
        work: impl Fn(&Service, Q) -> Result<A, Status> + Copy + Send + 'static,
    ) -> http::Response<Body>
    where
        Q: Message + Default + 'static,
        A: Message + 'static,
    {
        let Self { service, request } = self;
        let method = tower::service_fn(move |request: tonic::Request<Q>| {
            let service = service.clone();
            async move {
                let done =
                    tokio::task::spawn_blocking(move || work(&service, request.into_inner())).await;
                done.map_err(|error| Status::internal(error.to_string()))?.map(tonic::Response::new)
            }
        });
        Grpc::new(ProstCodec::<A, Q>::default()).unary(method, request).await
    }
}
