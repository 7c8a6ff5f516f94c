//! PostgreSQL under pgbench, from store to store.

use anyhow::{Context, Result, ensure};
use holystone_lab::{Image, Program, eventually_within};
use serde_json::json;

use super::site::{NODES, Site, Tenant};

const IMAGE: &str = "localhost/postgres:lab";
/// pgbench logs each transaction after its commit, in a folder of the node.
const RUN: &str = r#"
    export PATH=$BIN:$PATH PGDATA=/data/db PGHOST=/tmp PGCTLTIMEOUT=600
    if [ ! -e $PGDATA ]; then initdb --no-sync --data-checksums --locale=C --wal-segsize=1; is_new=1; fi
    pg_ctl start -o '-c listen_addresses= -k /tmp -c max_wal_size=8MB -c min_wal_size=2MB -c shared_buffers=16MB'
    [ -z "${is_new-}" ] || pgbench --initialize postgres
    psql postgres -Atc 'select count(*) from pgbench_history' >/tmp/found
    pgbench --no-vacuum --rate=100 --time=86400 --log --log-prefix=/commits/$(date +%s) postgres &
    # No checkpoint is made, so the next start has to replay what was copied.
    trap 'pg_ctl stop -m immediate; wait; exit' TERM
    touch /tmp/ready; wait"#;

pub async fn keeps_every_commit_in_each_store(site: Site) -> Result<()> {
    site.add_mounts("database", 160).await?;
    site.add_device(NODES[0], "formatted", "a", 160).await?;
    keeps_every_commit(&site, "database", &["database", "pool", "folders", "formatted"]).await
}

/// It starts on the first node, and each move takes it to the other one.
pub async fn keeps_every_commit(site: &Site, first_class: &str, classes: &[&str]) -> Result<()> {
    let programs = Program::Postgres.path().await?.with_file_name("");
    for node in NODES {
        site.sh(node, "mkdir -m 777 /mnt/commits").await?;
    }
    let mut image =
        Image::busybox().named(IMAGE).file("/etc/passwd", "postgres:x:999:999::/tmp:/bin/sh\n");
    for name in ["initdb", "pg_ctl", "pgbench", "postgres", "psql"] {
        image = image.program(programs.join(name), programs.join(name));
    }
    site.cluster.load_image(image).await?;
    let version = programs
        .parent()
        .and_then(|it| it.file_name())
        .context("no version")?
        .display()
        .to_string();
    let folders =
        [format!("/usr/lib/postgresql/{version}/lib"), format!("/usr/share/postgresql/{version}")];
    // A guest sees no other folder of this machine.
    let copies = site.cluster.temp_dir()?;
    let copy = site.cluster.command("cp").args(["--recursive", "--dereference", "--parents"]);
    copy.args(&folders).arg(&copies).run().await?;
    let copies = folders.each_ref().map(|folder| format!("{}{folder}", copies.display()));
    let tenant = site.tenant(first_class, |set| {
        set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] = "128Mi".into();
        let pod = &mut set["spec"]["template"]["spec"];
        pod["securityContext"] = json!({ "runAsUser": 999, "fsGroup": 999, "fsGroupChangePolicy": "OnRootMismatch" });
        let mounted = [(&*copies[0], &*folders[0]), (&copies[1], &folders[1]), ("/mnt/commits", "/commits")];
        pod["terminationGracePeriodSeconds"] = 120.into();
        let mut mounts = vec![pod["containers"][0]["volumeMounts"][0].take()];
        pod["volumes"] = json!([0, 1, 2].map(|number| json!({ "name": format!("v{number}"), "hostPath": { "path": mounted[number].0 } })));
        mounts.extend([0, 1, 2].map(|number| json!({ "name": format!("v{number}"), "mountPath": mounted[number].1 })));
        pod["containers"][0] = json!({
            "name": "db", "image": IMAGE, "command": ["sh", "-ec", &format!("chmod -f 700 /data/db || true\n{RUN}")], "volumeMounts": mounts,
            "env": [{ "name": "BIN", "value": programs }],
            "startupProbe": { "exec": { "command": ["test", "-e", "/tmp/ready"] }, "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 1000 },
        });
    }).await?;

    let (mut before, mut committed) = (0, 0);
    for (turn, class) in classes.iter().enumerate() {
        let (from, to) = (NODES[turn % 2], NODES[(turn + 1) % 2]);
        until_it_has_more_than(&tenant, from, before + 50).await?;
        tenant.command(&format!("move db-0 --yes --size 128Mi --class {class}")).run().await?;
        let found: usize = tenant.sh(to, "cat /tmp/found").await?.trim().parse()?;
        let logged = site.sh(from, "cat /mnt/commits/* | wc -l; rm /mnt/commits/*").await?;
        committed += logged.trim().parse::<usize>()?;
        // One more can have been committed at each stop, without its client hearing of it.
        ensure!(
            committed > before && (committed..=committed + turn + 1).contains(&found),
            "{class}: {found} of {committed} commits"
        );
        before = found;
    }
    Ok(())
}

async fn until_it_has_more_than(tenant: &Tenant, node: &str, count: usize) -> Result<()> {
    eventually_within(tenant.deadline, "more transactions", async || {
        let found = tenant
            .sh(node, "$BIN/psql -h /tmp postgres -Atc 'select count(*) from pgbench_history'")
            .await?;
        ensure!(found.trim().parse::<usize>()? > count);
        Ok(())
    })
    .await
}
