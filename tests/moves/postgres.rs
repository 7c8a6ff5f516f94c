//! PostgreSQL under pgbench, from store to store.

use anyhow::{Context, Result, ensure};
use holystone_lab::{Image, Program, eventually};
use serde_json::json;

use crate::site::{NODES, Site, Tenant};

const IMAGE: &str = "localhost/postgres:lab";
/// pgbench logs each transaction after its commit, in a folder that is not on the volume.
const RUN: &str = r#"
    export PATH=$BIN:$PATH PGDATA=/data/db PGHOST=/tmp
    if [ ! -e $PGDATA ]; then initdb --no-sync --data-checksums --locale=C --wal-segsize=1; is_new=1; fi
    pg_ctl start -o '-c listen_addresses= -k /tmp -c max_wal_size=8MB -c min_wal_size=2MB -c shared_buffers=16MB'
    [ -z "${is_new-}" ] || pgbench --initialize postgres
    psql postgres -Atc 'select count(*) from pgbench_history' >/tmp/found
    pgbench --no-vacuum --rate=100 --time=86400 --log --log-prefix=/commits/$(date +%s) postgres &
    # No checkpoint is made, so the next start has to replay what was copied.
    trap 'pg_ctl stop -m immediate; wait; exit' TERM
    touch /tmp/ready; wait"#;

pub async fn keeps_every_commit_in_each_store(site: Site) -> Result<()> {
    let programs = Program::Postgres.path().await?.with_file_name("");
    let commits = site.cluster.temp_dir()?;
    std::fs::set_permissions(&commits, std::os::unix::fs::PermissionsExt::from_mode(0o777))?;
    let mut image =
        Image::busybox().named(IMAGE).file("/etc/passwd", "postgres:x:999:999::/tmp:/bin/sh\n");
    for name in ["initdb", "pg_ctl", "pgbench", "postgres", "psql"] {
        image = image.program(programs.join(name), programs.join(name));
    }
    site.cluster.load_image(image).await?;
    site.add_mounts("database", 160).await?;
    site.add_device(NODES[0], "formatted", "a", 160).await?;
    let version = programs
        .parent()
        .and_then(|it| it.file_name())
        .context("no version")?
        .display()
        .to_string();
    let folders =
        [format!("/usr/lib/postgresql/{version}/lib"), format!("/usr/share/postgresql/{version}")];
    let tenant = site.tenant("database", |set| {
        let pod = &mut set["spec"]["template"]["spec"];
        pod["securityContext"] = json!({ "runAsUser": 999, "fsGroup": 999, "fsGroupChangePolicy": "OnRootMismatch" });
        let mounted = [(&*folders[0], &*folders[0]), (&folders[1], &folders[1]), (&commits.to_string_lossy(), "/commits")];
        let mut mounts = vec![pod["containers"][0]["volumeMounts"][0].take()];
        pod["volumes"] = json!([0, 1, 2].map(|number| json!({ "name": format!("v{number}"), "hostPath": { "path": mounted[number].0 } })));
        mounts.extend([0, 1, 2].map(|number| json!({ "name": format!("v{number}"), "mountPath": mounted[number].1 })));
        pod["containers"][0] = json!({
            "name": "db", "image": IMAGE, "command": ["sh", "-ec", &format!("chmod -f 700 /data/db || true\n{RUN}")], "volumeMounts": mounts,
            "env": [{ "name": "BIN", "value": programs }],
            "readinessProbe": { "exec": { "command": ["test", "-e", "/tmp/ready"] }, "periodSeconds": 1 },
        });
    }).await?;

    let mut before = 0;
    for (turn, class) in ["database", "pool", "folders", "formatted"].into_iter().enumerate() {
        let (from, to) = (NODES[turn % 2], NODES[(turn + 1) % 2]);
        until_it_has_more_than(&tenant, from, before + 50).await?;
        let earlier: Vec<_> = std::fs::read_dir(&commits)?.collect::<Result<_, _>>()?;
        tenant.command(&format!("move db-0 --yes --size 128Mi --class {class}")).run().await?;
        let found: usize = tenant.sh(to, "cat /tmp/found").await?.trim().parse()?;
        let mut committed = 0;
        for log in earlier {
            committed += std::fs::read_to_string(log.path())?.lines().count();
        }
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
    eventually("more transactions", async || {
        let found = tenant
            .sh(node, "$BIN/psql -h /tmp postgres -Atc 'select count(*) from pgbench_history'")
            .await?;
        ensure!(found.trim().parse::<usize>()? > count);
        Ok(())
    })
    .await
}
