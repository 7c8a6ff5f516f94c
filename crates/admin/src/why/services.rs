//! Whether the agents and the controller run.
//!
//! An idle agent writes nothing, so only its pod shows that. Of one that runs outside a pod, nothing is known.

use std::collections::BTreeSet;

use holystone_api::kubernetes::Node;
use holystone_api::{Meta, names, object};
use holystone_runtime::{Client, Error, Query};
use jiff::Timestamp;
use serde::Deserialize;

use super::code::Code;
use super::finding::{FIND_HOLYSTONE, Finding, Named, Verdict, kubectl};
use super::world::{PATIENCE, World};
use crate::workload::Workload;

#[derive(Default)]
pub struct Services {
    /// The pods of agents and controllers, but for those that have ended.
    pub pods: Vec<Workload>,
    pub deployments: Vec<Deployment>,
    pub daemon_sets: Vec<DaemonSet>,
    pub leases: Vec<Lease>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Deployment {
    metadata: Meta,
    spec: Templated,
}
object!(Deployment, "apps/v1", "Deployment", "deployments");

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    metadata: Meta,
    spec: Templated,
}
object!(DaemonSet, "apps/v1", "DaemonSet", "daemonsets");

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Templated {
    template: Workload,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Lease {
    metadata: Meta,
    spec: Holding,
}
object!(Lease, "coordination.k8s.io/v1", "Lease", "leases");

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Holding {
    #[serde(deserialize_with = "holystone_api::time::optional")]
    renew_time: Option<Timestamp>,
}

impl Services {
    /// Fails if the pods cannot be read.
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let labelled = Query {
            labels: "app.kubernetes.io/component in (agent,controller)".into(),
            ..Query::default()
        };
        let (by_name, all) = (Query::name("holystone-controller"), Query::default());
        let (pods, deployments, daemon_sets, leases) = tokio::join!(
            client.list_matching(&labelled, Workload::is_service),
            client.list_matching(&all, |it: &Deployment| it.spec.template.spec.runs("controller")),
            client.list_matching(&all, |it: &DaemonSet| it.spec.template.spec.runs("agent")),
            client.list(&by_name),
        );
        let mut pods = pods?;
        // The chart's labels usually spare the list of all pods.
        if !["agent", "controller"].iter().all(|name| pods.iter().any(|pod| pod.spec.runs(name))) {
            pods = client.list_matching(&all, Workload::is_service).await?;
        }
        Ok(Self {
            pods,
            deployments: deployments.unwrap_or_default(),
            daemon_sets: daemon_sets.unwrap_or_default(),
            leases: leases.unwrap_or_default(),
        })
    }

    /// For a controller that is installed, or has left its lease and guarded volumes behind.
    pub fn controller_trouble(&self, world: &World) -> Option<Finding> {
        let pods: Vec<_> = self.pods.iter().filter(|pod| pod.spec.runs("controller")).collect();
        let is_renewed = |lease: &Lease| !world.has_lasted(lease.spec.renew_time, PATIENCE);
        if pods.iter().any(|pod| pod.is_ready()) {
            return None;
        }
        let (verdict, reason) = (Verdict::NeedsPerson, Code::ControllerNotRunning);
        let cost = "so no volume is recycled, provisioned or recovered, and a deleted claim can stay Terminating";
        if let Some(pod) = pods.first() {
            let finding =
                Finding::new(*pod, verdict, reason, format!("the controller is not ready, {cost}"));
            return Some(
                finding.since(pod.unready_since()).remedy("To see why", kubectl("describe", *pod)),
            );
        }
        let message = format!("no pod runs the controller, {cost}");
        if let Some(deployment) = self.deployments.first() {
            let finding = Finding::new(deployment, verdict, reason, message);
            return Some(finding.remedy("To see why", kubectl("describe", deployment)));
        }
        let is_needed =
            world.volumes.all().any(|it| it.metadata.has_finalizer(names::RECLAIM_FINALIZER));
        let lease =
            self.leases.first().filter(|_| is_needed && !self.leases.iter().any(is_renewed))?;
        Some(after_uninstall(
            Finding::new(lease, verdict, reason, message).since(lease.spec.renew_time),
        ))
    }

    /// For the nodes that are up, and whose agent's pod is not ready or is missing.
    pub fn agent_troubles(&self, world: &World) -> Vec<Finding> {
        let pods = || self.pods.iter().filter(|pod| pod.spec.runs("agent"));
        let served: BTreeSet<_> =
            pods().filter(|pod| pod.is_ready()).map(|pod| &pod.spec.node_name).collect();
        let mut expected: BTreeSet<_> = pods().map(|pod| &pod.spec.node_name).collect();
        for disk in world.disks.all() {
            // The chart names an installation `NAMESPACE:ACCOUNT/RELEASE`. `handback` leaves disks that no PV waits for.
            let owner =
                disk.metadata.annotation(names::INSTALLATION).and_then(|it| it.split('/').next());
            let is_guarded = world
                .volume_of(disk)
                .is_some_and(|it| it.metadata.has_finalizer(names::ERASE_FINALIZER));
            if is_guarded
                && (!self.daemon_sets.is_empty() || owner.is_some_and(|it| it.contains(':')))
            {
                expected.insert(&disk.spec.node);
            }
        }
        let mut findings = Vec::new();
        for node in expected
            .difference(&served)
            .filter(|it| !it.is_empty() && world.trouble_on(it).is_none())
        {
            let about = Named::new::<Node>("", node);
            let saying = |what: &str| {
                let message =
                    format!("{what}, so nothing on it is published, erased or mounted from a pool");
                Finding::new(&about, Verdict::NeedsPerson, Code::AgentNotRunning, message)
            };
            findings.push(
                match (pods().find(|pod| pod.spec.node_name == **node), self.daemon_sets.first()) {
                    (Some(pod), _) => saying("its agent is not ready")
                        .since(pod.unready_since())
                        .remedy("To see why", kubectl("describe", pod)),
                    (None, Some(set)) => saying("no pod runs its agent")
                        .remedy("To see why", kubectl("describe", set)),
                    (None, None) => after_uninstall(saying("no pod runs its agent")),
                },
            );
        }
        findings
    }
}

fn after_uninstall(finding: Finding) -> Finding {
    finding
        .remedy("To see what of Holystone runs", FIND_HOLYSTONE.into())
        .remedy("If it was uninstalled on purpose", "holystone handback".into())
}
