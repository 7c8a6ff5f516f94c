//! Cleanup Jobs: the static provisioner's names, labels and environment around `holystone erase`.

use std::path::Path;

use holystone_api::disk::{DiskKind, LocalDisk};
use holystone_api::kubernetes::{Pod, Volume};
use holystone_api::policy::Treatment;
use holystone_api::release::ReleaseState;
use holystone_api::{Meta, Object, Reference, Write, names, object};
use holystone_erase::Request;
pub use holystone_node::job::Job;
use holystone_node::job::{START_TIME, VOLUME_UID, permit_token};
use holystone_node::{DEVICE_VARIABLE, Evidence, FOLDER_VARIABLE, Guards, Invocation};
use holystone_node::{kubelet_mount, permit, termination, unexpanded};
use holystone_runtime::{Client, Error, Query};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Settings;
use crate::config::Config;
use crate::volume::fnv32a;

const CONTAINER: &str = "cleaner";
const NODE_PROC: &str = "/node/proc";

pub fn name_for(volume: &str) -> String {
    format!("cleanup-{volume}")
}

/// What a Job's pods have to say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobNews {
    /// What the last pod to end has done; a success beats any failure.
    pub evidence: Option<Evidence>,
    /// Why it is not running, or why it last failed.
    pub trouble: Option<String>,
}

#[derive(Clone, Deserialize)]
struct JobEvent {
    metadata: Meta,
    #[serde(default)]
    message: String,
}
object!(JobEvent, "v1", "Event", "events");

impl JobNews {
    pub async fn gather(client: &Client, job: &Job) -> Result<Self, Error> {
        let in_namespace = Query::namespace(&job.metadata.namespace);
        let own = in_namespace
            .clone()
            .with_label("batch.kubernetes.io/controller-uid", &job.metadata.uid);
        let mut pods: Vec<Pod> = client.list(&own).await?;
        pods.sort_by_key(|pod| (pod.status.phase == "Succeeded", pod.metadata.creation_timestamp));
        let mut news = Self::of(&pods);
        // Why a pod was refused, or why its volumes cannot be mounted, is told only in events.
        if let Some(uid) = pods.last().map_or(Some(&job.metadata.uid), |pod| {
            (pod.status.phase == "Pending").then_some(&pod.metadata.uid)
        }) {
            let warnings =
                Query { fields: format!("involvedObject.uid={uid},type=Warning"), ..in_namespace };
            news.trouble = client
                .list::<JobEvent>(&warnings)
                .await?
                .pop()
                .map(|event| event.message)
                .or(news.trouble);
        }
        Ok(news)
    }

    fn of(pods: &[Pod]) -> Self {
        let ended = pods.iter().rfind(|pod| termination(pod, CONTAINER).is_some());
        let evidence = ended.map(|pod| Evidence::of_pod(pod, CONTAINER));
        let stuck = pods
            .last()
            .and_then(|pod| pod.status.container_statuses.first()?.state.waiting.as_deref())
            .filter(|waiting| !waiting.message.is_empty());
        let trouble = match (stuck, &evidence) {
            (Some(waiting), _) => Some(waiting.message.clone()),
            (_, Some(Evidence::Failed { message, .. })) => Some(message.clone()),
            _ => pods
                .last()
                .map(|pod| pod.status.message.clone())
                .filter(|message| !message.is_empty()),
        };
        Self { evidence, trouble }
    }
}

/// The parts of the agent's own pod that let a Job run wherever the agent does.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    image_pull_secrets: Option<Value>,
    priority_class_name: Option<String>,
    service_account_name: Option<String>,
}

impl Placement {
    pub async fn of_own_pod(client: &Client, settings: &Settings) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct OwnPod {
            spec: Placement,
        }
        let Some(name) = &settings.pod_name else { return Ok(Self::default()) };
        let pod = client
            .get_as::<OwnPod>(&Reference::named(Pod::KIND, &settings.namespace, name))
            .await?;
        Ok(pod.map(|pod| pod.spec).unwrap_or_default())
    }
}

/// Everything that a new Job is made from.
pub struct NewJob<'a> {
    pub settings: &'a Settings,
    pub config: &'a Config,
    pub placement: &'a Placement,
    pub disk: &'a LocalDisk,
    pub volume: &'a Volume,
    pub release: &'a ReleaseState,
    pub request: &'a Request,
    pub treatment: Treatment,
}

impl NewJob<'_> {
    pub fn create(&self, now: Timestamp) -> Write {
        let labels = json!({
            names::HOSTNAME: names::label_value(&self.settings.node_name),
            "pv": self.volume.name(),
            VOLUME_UID: self.volume.metadata.uid,
        });
        let annotations = json!({
            "device": self.disk.spec.agent_path,
            START_TIME: format!("{now:.9}"),
            names::RELEASE: self.release.to_annotation(),
        });
        let name = name_for(self.volume.name());
        let job = json!({
            "metadata": { "name": name, "namespace": self.settings.namespace, "labels": labels, "annotations": annotations },
            "spec": {
                "backoffLimit": self.config.job_backoff_limit,
                "podReplacementPolicy": "Failed",
                "template": { "spec": self.pod(now) },
            },
        });
        Write::create(Job::KIND, job)
    }

    fn pod(&self, now: Timestamp) -> Value {
        let disk = &self.disk.spec;
        let folder = |path: &str| {
            Path::new(path).parent().unwrap_or(Path::new("/")).to_string_lossy().into_owned()
        };
        let (host_dir, mount_dir) = (folder(&disk.path), folder(&disk.agent_path));
        let disks_name = format!("mount-{:x}", fnv32a(&[&host_dir, &mount_dir]));
        let kubelet_dir = &self.settings.kubelet_dir;
        let kubelet_pods = kubelet_dir.join("pods");
        let mut volumes = vec![
            json!({ "name": "kubelet-pods", "hostPath": { "path": kubelet_pods.to_string_lossy(), "type": "Directory" } }),
            json!({ "name": "node-proc", "hostPath": { "path": "/proc" } }),
        ];
        let mut mounts = vec![
            kubelet_mount("kubelet-pods", kubelet_dir),
            json!({ "name": "node-proc", "mountPath": NODE_PROC, "readOnly": true }),
        ];
        let dev = (mount_dir != "/dev").then_some(("dev", "/dev", "/dev"));
        for (name, on_node, in_pod) in
            [(&*disks_name, &*host_dir, &*mount_dir)].into_iter().chain(dev)
        {
            volumes.push(json!({ "name": name, "hostPath": { "path": on_node } }));
            // Without propagation the pod would pin every disk that was mounted when it started.
            mounts.push(
                json!({ "name": name, "mountPath": in_pod, "mountPropagation": "HostToContainer" }),
            );
        }
        let is_device = disk.identity.kind == DiskKind::Device;
        let variable = if is_device { DEVICE_VARIABLE } else { FOLDER_VARIABLE };
        let command = [vec!["holystone".to_owned(), "erase".into()], self.invocation(now).args()];
        let mut pod = json!(self.placement);
        pod["nodeName"] = self.settings.node_name.as_str().into();
        pod["tolerations"] = self
            .config
            .job_tolerations
            .iter()
            .cloned()
            .chain([json!({ "operator": "Exists" })])
            .collect();
        pod["restartPolicy"] = "Never".into();
        pod["automountServiceAccountToken"] = false.into();
        pod["volumes"] = volumes.into();
        pod["containers"] = json!([{
            "name": CONTAINER,
            "image": self.settings.job_image,
            "command": command.concat(),
            "env": [{ "name": variable, "value": unexpanded(&disk.agent_path) }],
            "securityContext": { "privileged": true },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        }]);
        pod
    }

    fn invocation(&self, now: Timestamp) -> Invocation {
        let Config { erase_bandwidth, max_concurrent_erasures, .. } = *self.config;
        let guards = Guards {
            node_proc: Some(NODE_PROC.into()),
            kubelet_dir: Some(self.settings.kubelet_dir.clone()),
            volume: Some(self.volume.name().to_owned()),
            permit: Some(permit::path(&self.disk.spec)),
            permit_token: Some(permit_token(&self.volume.metadata.uid, now)),
            ..Guards::default()
        };
        Invocation {
            // Jobs cannot share one budget, so each gets its part.
            bandwidth: erase_bandwidth.div_ceil(max_concurrent_erasures as u64),
            guards,
            ..Invocation::new(None, self.request.clone()).with(self.treatment)
        }
    }
}
