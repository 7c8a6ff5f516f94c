//! Claims that wait for a volume. The test plays the scheduler.

use std::time::Duration;

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_lab::consistently;
use serde_json::{Value, json};

use crate::common::{Handle, Objects, manifests};
use crate::support::{Lab, recycle};

/// Longer than the delay before the first nudge.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

fn nudged(volume: &Value) -> &Value {
    &volume["metadata"]["annotations"][names::NUDGED]
}

async fn stay_as_they_are(volumes: &[&Handle]) -> Result<()> {
    consistently(QUIET_PERIOD, "no volume is nudged", async || {
        for volume in volumes {
            ensure!(nudged(&volume.get().await?).is_null(), "{volume} was nudged");
        }
        Ok(())
    })
    .await
}

pub async fn a_free_volume_is_nudged_only_for_a_pod_that_waits_for_it(lab: Lab) -> Result<()> {
    let (cluster, name) = (&lab.cluster, lab.cluster.namespace("nudge").await?);
    let mut class = manifests::class(&name, "Retain");
    class["volumeBindingMode"] = "WaitForFirstConsumer".into();
    cluster.create(class).await?;
    let offer = async |size: &str, annotations| {
        let mut volume = lab.volume("nudge", "Retain", annotations);
        volume["spec"]["storageClassName"] = name.as_str().into();
        volume["spec"]["capacity"]["storage"] = size.into();
        cluster.create(volume).await
    };
    let (small, foreign) = (offer("1Ki", recycle()).await?, offer("2Gi", json!({})).await?);
    let own = offer("1Gi", recycle()).await?;
    cluster.create(manifests::claim(&name, "data", &name)).await?;
    let pod = cluster.create(manifests::pod(&name, "waits", "data", "true")).await?;
    stay_as_they_are(&[&own, &small, &foreign]).await?;

    let refusal = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
    // This time must not make the pod unreadable either.
    pod.patch_status(json!({ "conditions": [refusal], "startTime": "9999-12-31T23:59:59Z" }))
        .await?;
    let first = own.until("to be nudged", |volume| !nudged(volume).is_null()).await?;
    own.until("to be nudged again", |volume| nudged(volume) != nudged(&first)).await?;
    own.delete().await?;
    stay_as_they_are(&[&small, &foreign]).await
}
