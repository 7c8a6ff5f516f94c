//! What the chart makes of its values, with no cluster.

use std::fs;
use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use holystone_lab::{Program, Suite};
use serde_json::{Value, json};

use crate::chart::CHART;
use crate::common::{binary, text};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test("chart::generated_files_are_current", generated_files_are_current)
        .test("chart::takes_the_static_provisioners_values", takes_the_static_provisioners_values)
        .test("chart::takes_its_older_layouts", takes_older_layouts)
        .test("chart::is_packaged_with_a_krew_manifest", is_packaged)
        .test("chart::explains_bad_values", explains_bad_values)
        .test("chart::grants_only_what_is_switched_on", grants_only_what_is_switched_on)
        .test(
            "chart::never_shows_an_agent_a_folder_that_it_has_not_mounted",
            renames_its_configuration,
        )
}

/// Its standard output, or an error with all that it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{stdout}{stderr}");
    Ok(stdout.into_owned())
}

pub async fn render(values: &str) -> Result<Vec<Value>> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(values.as_bytes())?;
    let mut helm = Command::new(Program::Helm.path().await?);
    helm.args(["template", "holystone", CHART, "--kube-version=1.34.0", "--values"])
        .arg(file.path());
    Ok(serde_saphyr::from_multiple(&run(helm.env("KUBECONFIG", "/dev/null"))?)?)
}

pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Result<&'a Value> {
    let found =
        objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.with_context(|| format!("no {kind} {name}"))
}

async fn generated_files_are_current() -> Result<()> {
    let (helm, fresh) = (Program::Helm.path().await?, tempfile::tempdir()?);
    run(Command::new(&helm).args(["lint", "--strict", CHART]).env("KUBECONFIG", "/dev/null"))?;
    let mut script = Command::new(format!("{DEPLOY}/render.sh"));
    run(script
        .arg(fresh.path())
        .env("HELM", &helm)
        .env("HOLYSTONE", binary())
        .env("KUBECONFIG", "/dev/null"))?;
    for file in ["chart/crds/crds.yaml", "holystone.yaml"] {
        ensure!(
            fs::read(fresh.path().join(file))? == fs::read(format!("{DEPLOY}/{file}"))?,
            "deploy/{file} is out of date; run: HELM={} HOLYSTONE={} deploy/render.sh",
            helm.display(),
            binary()
        );
    }
    let chart: Value = serde_saphyr::from_str(&fs::read_to_string(format!("{CHART}/Chart.yaml"))?)?;
    ensure!(chart["appVersion"] == env!("CARGO_PKG_VERSION"), "Chart.yaml names another version");
    Ok(())
}

async fn is_packaged() -> Result<()> {
    let (helm, release) = (Program::Helm.path().await?, tempfile::tempdir()?);
    let script = r#"touch holystone.exe; tar -czf holystone-windows-amd64.tar.gz ./holystone.exe
        "$0/package.sh" . team/holystone:1.2.3 https://example.com/holystone
        "$HELM" template a holystone-*.tgz --kube-version 1.34.0"#;
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script, DEPLOY])
        .current_dir(&release)
        .env("HELM", helm)
        .env("KUBECONFIG", "/dev/null");
    ensure!(run(&mut shell)?.contains("image: \"team/holystone:1.2.3\""));
    let krew: Value =
        serde_saphyr::from_str(&fs::read_to_string(release.path().join("krew.yaml"))?)?;
    let platform = &krew["spec"]["platforms"][0];
    ensure!(
        platform["selector"]["matchLabels"] == json!({ "os": "windows", "arch": "amd64" }),
        "{krew}"
    );
    ensure!(platform["bin"] == "holystone.exe" && text(&platform["sha256"]).len() == 64, "{krew}");
    ensure!(
        text(&platform["uri"]).ends_with("/download/v1.2.3/holystone-windows-amd64.tar.gz"),
        "{krew}"
    );
    Ok(())
}

async fn takes_the_static_provisioners_values() -> Result<()> {
    let objects = render(include_str!("provisioner-values.yaml")).await?;
    let config =
        objects.iter().find(|object| object["kind"] == "ConfigMap").context("no ConfigMap")?;
    let key = |key: &str| serde_saphyr::from_str::<Value>(text(&config["data"][key]));
    let nvme = json!({
        "hostDir": "/mnt/nvme", "mountDir": "/mnt/nvme", "volumeMode": "Block", "namePattern": "nvme*",
        "blockCleanerCommand": ["/scripts/shred.sh", "2"],
    });
    ensure!(key("storageClassMap")?["nvme"] == nvme, "{config}");
    ensure!(key("nodeLabelsForPV")? == json!(["topology.kubernetes.io/zone"]));
    ensure!(key("jobTolerations")?[0]["key"] == "storage" && key("useJobForCleaning")? == true);
    ensure!(
        key("minResyncPeriod")? == "10m0s" && key("labelsForPV")? == json!({ "tier": "local" })
    );

    let pod = &find(&objects, "DaemonSet", "disks-agent")?["spec"]["template"]["spec"];
    let agent = &pod["containers"][0];
    ensure!(agent["image"] == "team/holystone:v0.1.0" && agent["imagePullPolicy"] == "Always");
    ensure!(agent["livenessProbe"] == json!({ "tcpSocket": { "port": "metrics" } }));
    ensure!(pod["tolerations"][1]["key"] == "example.com/disks-not-ready", "{pod}");
    ensure!(pod["nodeSelector"]["disks"] == "local" && pod["serviceAccountName"] == "provisioner");
    let volumes = pod["volumes"].as_array().context("no volumes")?;
    for container in [agent, &pod["initContainers"][0]] {
        for mount in container["volumeMounts"].as_array().context("no mounts")? {
            ensure!(
                volumes.iter().any(|volume| volume["name"] == mount["name"]),
                "{mount} has no volume"
            );
        }
    }

    let class = find(&objects, "StorageClass", "nvme")?;
    ensure!(class["reclaimPolicy"] == "Retain" && class["allowedTopologies"].is_array(), "{class}");
    ensure!(
        class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true"
    );
    ensure!(find(&objects, "StorageClass", "hdd").is_err());
    ensure!(
        find(&objects, "ServiceMonitor", "disks")?["metadata"]["labels"]["release"] == "prometheus"
    );
    let controller = find(&objects, "Deployment", "disks-controller")?;
    ensure!(controller.to_string().contains("--storageclass-names=nvme,hdd"), "{controller}");
    let recycler = &find(&objects, "ConfigMap", "disks-recycler")?["data"]["pod.json"];
    ensure!(recycler == r#"{"spec":{"imagePullSecrets":[{"name":"pull"}]}}"#, "{recycler}");
    Ok(())
}

/// Each older layout gives the same objects as today's.
async fn takes_older_layouts() -> Result<()> {
    let class = |topologies: &str| {
        format!(
            "classes: [{{name: a, hostDir: /a, storageClass: true, allowedTopologies: {topologies}}}]"
        )
    };
    let topology =
        |value: &str| format!("[{{matchLabelExpressions: [{{key: pool, values: [{value}]}}]}}]");
    let (templated, plain) =
        (class(&format!("'{}'", topology("{{ .Release.Name }}"))), class(&topology("holystone")));
    for (old, new) in [
        (
            "common: {useNodeNameOnly: true, mountDevVolume: false, rbac: {create: true, pspEnabled: false}, serviceAccount: {name: a}}
             daemonset: {nodeSelector: {disks: 'yes'}, tolerations: [{operator: Exists}], privileged: false, image: own}",
            "useNodeNameOnly: true
             mountDevVolume: false
             serviceAccount: {name: a}
             nodeSelector: {disks: 'yes'}
             tolerations: [{operator: Exists}]
             privileged: false
             image: own",
        ),
        (
            "common: {rbac: false, namespace: storage, configMapName: old, podSecurityPolicy: true}
             daemonset: {name: old, serviceAccount: a, image: mirror/local-volume-provisioner, additionalHostPathVolumes: {b: /b}}
             prometheus: {operator: {enabled: true, serviceMonitor: {interval: 30s, selector: {team: db}}}}
             image: own",
            "rbac: {create: false}
             serviceAccount: {name: a}
             additionalVolumes: [{name: b, hostPath: {path: /b}}]
             serviceMonitor: {enabled: true, interval: 30s, additionalLabels: {team: db}}
             image: own",
        ),
        ("{enabled: true, rbac: {pspEnabled: true}}", "{}"),
        (&templated, &plain),
    ] {
        let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
        ensure!(render(&unindented(old)).await? == render(&unindented(new)).await?, "{old}");
    }
    Ok(())
}

async fn explains_bad_values() -> Result<()> {
    let cases = [
        ("clases: []", "clases"),
        ("classes: [{name: a}]", "hostDir"),
        ("classes: [{name: a, hostDir: mnt}]", "hostDir"),
        ("classes: [{name: a, hostDir: /a, volumeMode: Raw}]", "volumeMode"),
        ("classes: [{name: a, hostDir: /a}, {name: a, hostDir: /b}]", "listed twice"),
        (
            "classes: [{name: a, hostDir: /a}, {name: b, hostDir: /b, mountDir: /a/}]",
            "cannot both be mounted",
        ),
        ("classes: [{name: a, hostDir: /a, devices: {}}]", "devices"),
        (
            "{privileged: false, classes: [{name: a, hostDir: /a, devices: {path: x}}]}",
            "needs privileged",
        ),
        ("controller: {controllers: [recliam]}", "reclaim"),
        ("{admissionPolicies: {claimSize: true}, controller: {enabled: false}}", "needs growth"),
        ("common: {useNodeNameOnli: true}", "useNodeNameOnli"),
        ("daemonset: {image: mirror/local-volume-provisioner:v2}", "your build of Holystone"),
        ("classes: [{name: a, hostDir: /a, allowedTopologies: east}]", "not a YAML list"),
        ("localPath: {enabled: true, paths: [opt]}", "paths"),
        (
            "{localPath: {enabled: true, paths: [/a/b]}, classes: [{name: a, hostDir: /a}]}",
            "overlaps",
        ),
        ("enableWindows: true", "Linux only"),
        ("image: mirror/local-volume-provisioner:v2", "your build of Holystone"),
        ("updateStrategy: {rollingUpdate: {maxSurge: 1}}", "two agents"),
    ];
    for (values, expected) in cases {
        let error = render(values).await.err().with_context(|| format!("{values} was accepted"))?;
        ensure!(error.to_string().contains(expected), "{values}: {error}");
    }
    Ok(())
}

async fn grants_only_what_is_switched_on() -> Result<()> {
    let objects = render("controller: {controllers: [statefulset]}").await?;
    let roles = objects.iter().filter(|object| text(&object["kind"]).ends_with("Role"));
    let names: Vec<_> = roles.map(|role| text(&role["metadata"]["name"])).collect();
    ensure!(
        names == ["holystone-agent", "holystone-statefulset", "holystone-agent", "holystone-lease"],
        "{names:?}"
    );

    let may = |kind, verb: &str, resource: &str| -> Result<bool> {
        let lists = |list: &Value, item: &str| {
            list.as_array().is_some_and(|list| list.contains(&item.into()))
        };
        let mut rules =
            find(&objects, kind, "holystone-agent")?["rules"].as_array().into_iter().flatten();
        Ok(rules.any(|rule| lists(&rule["verbs"], verb) && lists(&rule["resources"], resource)))
    };
    ensure!(may("Role", "delete", "jobs")? && !may("Role", "create", "jobs")?);
    ensure!(may("ClusterRole", "get", "nodes")? && !may("ClusterRole", "patch", "nodes")?);
    Ok(())
}

async fn renames_its_configuration() -> Result<()> {
    let mut names = Vec::new();
    for host_dir in ["/a", "/b"] {
        let objects =
            render(&format!("classes: [{{name: a, hostDir: {host_dir}, mountDir: /disks}}]"))
                .await?;
        let pod = &find(&objects, "DaemonSet", "holystone-agent")?["spec"]["template"]["spec"];
        let name = text(&pod["volumes"][0]["configMap"]["name"]).to_owned();
        find(&objects, "ConfigMap", &name)?;
        names.push(name);
    }
    ensure!(names[0] != names[1]);
    Ok(())
}
