//! The fault proxy.

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt};
use holystone_lab::{Cluster, Match, Moment, Proxy, eventually};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, PostParams, WatchEvent, WatchParams};

/// A proxy, and the Secrets of a new namespace through it and directly.
async fn secrets(cluster: &Cluster) -> Result<(Proxy, Api<Secret>, Api<Secret>)> {
    let (proxy, namespace) = (cluster.proxy().await?, cluster.namespace("proxy").await?);
    let proxied = Api::namespaced(proxy.client().await?, &namespace);
    Ok((proxy, proxied, Api::namespaced(cluster.client(), &namespace)))
}

async fn create(api: Api<Secret>, name: &str) -> kube::Result<Secret> {
    let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
    api.create(&PostParams::default(), &Secret { metadata, ..Secret::default() }).await
}

pub async fn a_write_stopped_before_is_never_applied(cluster: Cluster) -> Result<()> {
    let (proxy, proxied, direct) = secrets(&cluster).await?;
    let stop = proxy.stop_at(Match::writes(), 2, Moment::Before);
    create(proxied.clone(), "first").await?;
    let second = tokio::spawn(create(proxied, "second"));
    ensure!(stop.reached().await?.body.contains("second"));
    drop(stop);

    ensure!(second.await?.is_err() && direct.get_opt("second").await?.is_none());
    let statuses: Vec<_> =
        proxy.requests(&Match::writes()).iter().map(|write| write.status).collect();
    assert_eq!(statuses, [Some(201), None]);
    Ok(())
}

pub async fn a_write_stopped_after_is_applied_and_blocks_the_next(cluster: Cluster) -> Result<()> {
    let (proxy, proxied, direct) = secrets(&cluster).await?;
    let stop = proxy.stop_at(Match::writes().resource("secrets"), 1, Moment::After);
    let first = tokio::spawn(create(proxied.clone(), "first"));
    assert_eq!(stop.reached().await?.status, Some(201));
    let second = tokio::spawn(create(proxied.clone(), "second"));
    eventually("the second write", async || {
        proxy.requests(&Match::writes()).get(1).cloned().context("none")
    })
    .await?;

    proxied.get("first").await?;
    ensure!(!first.is_finished() && direct.get_opt("second").await?.is_none());
    stop.resume();
    first.await??;
    second.await??;
    Ok(())
}

pub async fn rejections_end_after_their_count(cluster: Cluster) -> Result<()> {
    let (proxy, proxied, _) = secrets(&cluster).await?;
    let fault = proxy.reject_times(Match::any().method("POST"), 429, 1);
    let refusal = create(proxied.clone(), "one").await;
    ensure!(matches!(&refusal, Err(kube::Error::Api(status)) if status.code == 429), "{refusal:?}");
    create(proxied, "one").await?;
    assert_eq!(fault.hits().len(), 1);
    Ok(())
}

pub async fn a_watch_can_be_held_back_and_cut(cluster: Cluster) -> Result<()> {
    let (proxy, proxied, direct) = secrets(&cluster).await?;
    let mut events = proxied.watch(&WatchParams::default().disable_bookmarks(), "").await?.boxed();
    let hold = proxy.hold_watches("secrets");
    create(direct, "late").await?;
    hold.reached().await?;
    proxied.get("late").await?;
    ensure!(events.next().now_or_never().is_none(), "an event slipped through");

    drop(hold);
    let event = events.next().await;
    ensure!(matches!(event, Some(Ok(WatchEvent::Added(_)))), "{event:?}");
    assert_eq!(proxy.cut_watches("secrets"), 1);
    ensure!(!matches!(events.next().await, Some(Ok(_))));
    Ok(())
}
