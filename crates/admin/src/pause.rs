//! `holystone pause` and `holystone resume`

use anyhow::{Context, Result, bail, ensure};
use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::names;
use holystone_runtime::pause::{Switch, first_write};
use holystone_runtime::{Client, Error, Reader};

use crate::Person;
use crate::errors::{NoCrds, is_forbidden};
use crate::stale::{ATTEMPTS, write_unless_stale};

pub async fn pause(client: &Client, reason: &str, person: &dyn Person) -> Result<()> {
    annotate(client, Some(reason)).await?;
    match settle(client, Some(reason)).await {
        Err(error) if lacks_permission(&error) => person.warn(&format!(
            "warning: replacing the CRD ends this pause, until the controller has copied it: {error}"
        )),
        result => result.context("it is paused, but replacing the CRD would end the pause")?,
    }
    person.tell("Paused: running erasures stop, and nothing is destroyed until `holystone resume`.")
}

pub async fn resume(client: &Client, person: &dyn Person) -> Result<()> {
    let before = annotate(client, None).await?;
    // The pause has ended if the CRD had it. If not, a copy may still be in force.
    let has_ended = before.metadata.annotation(names::PAUSED).is_some();
    match settle(client, None).await {
        Err(error) if has_ended && lacks_permission(&error) => person.warn(&format!(
            "warning: replacing the CRD brings the pause back, until the controller has deleted its copy: {error}"
        )),
        result => result?,
    }
    person.tell("Resumed.")
}

/// Returns the CRD as it was.
async fn annotate(client: &Client, reason: Option<&str>) -> Result<Definition> {
    let definition: Definition = client.get("", LOCAL_DISKS).await?.ok_or(NoCrds)?;
    client.write(&first_write(&definition, reason)).await?;
    Ok(definition)
}

async fn settle(client: &Client, reason: Option<&str>) -> Result<()> {
    for _ in 0..ATTEMPTS {
        let switch = Switch::read(Reader::live(client)).await?;
        ensure!(switch.has_crds(), NoCrds);
        let Some(write) = switch.step_to(reason) else { return Ok(()) };
        write_unless_stale(client, &write).await?;
    }
    bail!("the pause keeps changing; run this again")
}

fn lacks_permission(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Error>().is_some_and(is_forbidden)
}
