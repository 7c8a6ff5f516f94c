//! The pod that runs a `setup` or `teardown` script, with the mounts, variables and arguments that those expect.

use std::path::Path;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::Pod;
use holystone_api::{Object, Write, names};
use holystone_node::unexpanded;
use serde_json::{Value, json};

use super::config::{Config, Script};
use crate::reclaim::{parse_manifest, push};

/// What local-path-provisioner, too, refuses unless it is told otherwise.
const UNSAFE_FIELDS: [&str; 15] = [
    "/initContainers",
    "/volumes",
    "/hostNetwork",
    "/hostPID",
    "/hostIPC",
    "/securityContext/sysctls",
    "/containers/1",
    "/containers/0/volumeMounts",
    "/containers/0/envFrom",
    "/containers/0/lifecycle",
    "/containers/0/livenessProbe",
    "/containers/0/readinessProbe",
    "/containers/0/startupProbe",
    "/containers/0/securityContext/privileged",
    "/containers/0/securityContext/capabilities/add",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Setup,
    Teardown,
}

impl Action {
    pub fn script(self) -> &'static str {
        if self == Self::Setup { "setup" } else { "teardown" }
    }

    /// An earlier `LocalDisk` of the same name has other pods.
    pub fn pod_name(self, disk: &LocalDisk) -> String {
        format!("local-path-{}-{}", self.script(), disk.metadata.uid)
    }
}

pub struct Helper<'a> {
    pub action: Action,
    pub namespace: &'a str,
    pub config: &'a Config,
    pub allow_unsafe: bool,
    pub disk: &'a LocalDisk,
    pub bytes: u64,
    pub ownership: &'a [(&'static str, String)],
}

impl Helper<'_> {
    pub fn create(&self) -> Result<Write, String> {
        let mut pod = self.template().map_err(|cause| format!("helperPod.yaml: {cause}"))?;
        let (path, name) = (Path::new(&self.disk.spec.path), self.action.script());
        let (parent, folder) =
            path.parent().zip(path.file_name()).ok_or("its path has no parent")?;
        let (script, verb) = match self.action {
            Action::Setup => (&self.config.setup, "create"),
            Action::Teardown => (&self.config.teardown, "delete"),
        };
        let owner = json!({
            "apiVersion": LocalDisk::KIND.api_version, "kind": LocalDisk::KIND.name,
            "name": self.disk.name(), "uid": self.disk.metadata.uid,
        });
        let of_template =
            |field: &str| pod["metadata"][field].as_object().cloned().unwrap_or_default();
        let mut metadata = json!({
            "namespace": self.namespace, "name": self.action.pod_name(self.disk), "ownerReferences": [owner],
            "labels": of_template("labels"), "annotations": of_template("annotations"),
        });
        metadata["labels"][names::LOCAL_PATH_HELPER] = names::label_value(self.disk.name()).into();

        let mut spec = pod["spec"].take();
        let mut container = spec["containers"][0].take();
        push(
            &mut spec["volumes"],
            json!({ "name": "data", "hostPath": { "path": parent, "type": "DirectoryOrCreate" } }),
        );
        let folder =
            Path::new(&mount(&mut container, "data", &parent.to_string_lossy())).join(folder);
        container["command"] = match script {
            Script::Command(command) => json!([command]),
            Script::Shell(text) => {
                metadata["annotations"][names::SCRIPT] = text.as_str().into();
                let field =
                    json!({ "fieldPath": format!("metadata.annotations['{}']", names::SCRIPT) });
                push(
                    &mut spec["volumes"],
                    json!({ "name": "script", "downwardAPI": { "items": [{ "path": name, "fieldRef": field }] } }),
                );
                json!(["/bin/sh", format!("{}/{name}", mount(&mut container, "script", "/script"))])
            }
        };
        let (folder, bytes) = (folder.to_string_lossy().into_owned(), self.bytes.to_string());
        container["args"] =
            json!(["-p", unexpanded(&folder), "-s", bytes, "-m", "Filesystem", "-a", verb]);
        let variables =
            [("VOL_DIR", folder), ("VOL_MODE", "Filesystem".into()), ("VOL_SIZE_BYTES", bytes)];
        for (name, value) in variables.iter().chain(self.ownership) {
            push(&mut container["env"], json!({ "name": name, "value": unexpanded(value) }));
        }
        container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        spec["containers"][0] = container;
        if spec["tolerations"].is_null() {
            spec["tolerations"] = json!([{ "key": "node.kubernetes.io/disk-pressure", "operator": "Exists", "effect": "NoSchedule" }]);
        }
        spec["nodeName"] = self.disk.spec.node.as_str().into();
        spec["restartPolicy"] = "Never".into();
        spec["activeDeadlineSeconds"] = self.config.timeout_seconds.into();
        // Holystone's own accounts are in this namespace.
        (spec["serviceAccountName"], spec["serviceAccount"]) = (Value::Null, Value::Null);
        spec["automountServiceAccountToken"] = false.into();
        Ok(Write::create(Pod::KIND, json!({ "metadata": metadata, "spec": spec })))
    }

    /// With a map as its spec, and another as its first container.
    fn template(&self) -> Result<Value, String> {
        let text = self.config.helper_pod.as_deref().ok_or("the ConfigMap lacks that key")?;
        let pod = parse_manifest(text).map_err(|error| error.to_string())?;
        let spec = &pod["spec"];
        if !spec["containers"][0].is_object() {
            return Err("it has no container".into());
        }
        let is_set = |value: &Value| ![json!(null), json!(false), json!([])].contains(value);
        let mut variables = spec["containers"][0]["env"].as_array().into_iter().flatten();
        let from_elsewhere =
            variables.any(|it| is_set(&it["valueFrom"])).then_some("/containers/0/env/valueFrom");
        let field = UNSAFE_FIELDS.into_iter().find(|field| spec.pointer(field).is_some_and(is_set));
        match field.or(from_elsewhere).filter(|_| !self.allow_unsafe) {
            Some(field) => Err(format!(
                "it sets spec{}, which needs the chart's localPath.allowUnsafeHelperPod",
                field.replace('/', ".")
            )),
            None => Ok(pod),
        }
    }
}

/// Returns where the volume is mounted, which the template may have chosen.
fn mount(container: &mut Value, name: &str, default: &str) -> String {
    let mounts = &mut container["volumeMounts"];
    let Some(own) = mounts.as_array_mut().into_iter().flatten().find(|it| it["name"] == name)
    else {
        push(mounts, json!({ "name": name, "mountPath": default }));
        return default.to_owned();
    };
    let path =
        own["mountPath"].as_str().filter(|path| !path.is_empty()).unwrap_or(default).to_owned();
    own["mountPath"] = path.as_str().into();
    path
}
