//! Claims that lack their data, and pods that lack their claims.

use std::collections::BTreeSet;

use holystone_api::Object;
use holystone_api::kubernetes::{Claim, Pod};
use holystone_controllers::restore::{Candidate, EarlierData};
use holystone_controllers::statefulset::POD_NAME_LABEL;
use holystone_runtime::{Client, Error, Query};

use crate::errors::is_forbidden;
use crate::why::{Finding, World, pod};

pub fn earlier_data(world: &World, claim: &Claim) -> Option<EarlierData> {
    let left: Vec<Candidate> = (world.volumes.referring_to(&claim.key()))
        .filter_map(|volume| Candidate::of(volume, world.class_of(volume), world.now))
        .collect();
    EarlierData::of(claim, world.volumes.get("", &claim.spec.volume_name), &left)
}

/// The namespaces of the pods that [`claimless_pods`] reports. Like other pods, these are read only if allowed.
pub async fn with_claimless_pods(
    client: &Client,
    world: &World,
    namespace: &str,
) -> Result<BTreeSet<String>, Error> {
    let unscheduled = Query { fields: "spec.nodeName=".into(), ..Query::namespace(namespace) };
    let pods = match client.list_known::<Pod>(&unscheduled).await {
        Err(error) if is_forbidden(&error) => Vec::new(),
        listing => listing?.objects,
    };
    let claimless = pods.into_iter().filter(|pod| lacks_claim(world, pod));
    Ok(claimless.map(|pod| pod.metadata.namespace).collect())
}

/// Pods that have waited for some time for a claim that does not exist. A StatefulSet's show under their set.
pub fn claimless_pods<'a>(
    world: &'a World,
    namespace: &str,
) -> impl Iterator<Item = Finding> + use<'a> {
    let pods: Vec<&Pod> =
        world.pods.within(namespace).filter(|pod| lacks_claim(world, pod)).collect();
    pods.into_iter().map(|claimless| pod::explain(world, claimless))
}

fn lacks_claim(world: &World, pod: &Pod) -> bool {
    let meta = &pod.metadata;
    pod.spec.node_name.is_empty()
        && meta.label(POD_NAME_LABEL).is_none()
        && world.has_lasted(meta.creation_timestamp, crate::why::PATIENCE)
        && world.claims.is_complete(&meta.namespace)
        && pod.claim_names().any(|name| world.claims.get(&meta.namespace, name).is_none())
}

#[cfg(test)]
mod tests {
    use holystone_runtime::mock::Mock;

    use super::*;

    #[tokio::test]
    async fn only_a_lack_of_permission_excuses_a_failed_list_of_pods() {
        for (code, is_excused) in [(403, true), (500, false)] {
            let (_, context) = Mock { refused: Some((Pod::KIND, code)), ..Mock::default() }.start();
            let found = with_claimless_pods(&context.client, &World::default(), "").await;
            assert_eq!(found.is_ok(), is_excused, "{code}");
        }
    }
}
