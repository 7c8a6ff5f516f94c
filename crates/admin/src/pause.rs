//! `holystone pause` and `holystone resume`

use anyhow::Result;
use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::{Write, names};
use holystone_runtime::Client;

use crate::errors::NoCrds;

pub async fn pause(client: &Client, reason: &str) -> Result<()> {
    set(client, Some(reason)).await
}

pub async fn resume(client: &Client) -> Result<()> {
    set(client, None).await
}

async fn set(client: &Client, reason: Option<&str>) -> Result<()> {
    let definition: Definition = client.get("", LOCAL_DISKS).await?.ok_or(NoCrds)?;
    client.write(&Write::annotate(&definition, names::PAUSED, reason).at_any_version()).await?;
    Ok(())
}
