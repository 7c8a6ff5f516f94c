//! QEMU's command line and its monitor.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::{GUEST_DEADLINE, Guest, Parts};
use crate::node::wiring;
use crate::{Command, lock};

/// Emulation is slow, so what no test needs is left out, and nothing gives up on a slow machine.
const KERNEL_FLAGS: &str = "console=ttyS0 quiet panic=-1 net.ifnames=0 mitigations=off norandmaps \
    init_on_alloc=0 cryptomgr.notests nowatchdog no_timer_check audit=0 apparmor=0 selinux=0 \
    rcupdate.rcu_cpu_stall_suppress=1 nvme_core.io_timeout=1200 nvme_core.admin_timeout=1200 \
    udev.event_timeout=1200 systemd.default_timeout_start_sec=1200 \
    systemd.default_device_timeout_sec=1200 systemd.service_watchdogs=0 systemd.ssh_auto=no \
    systemd.mask=systemd-modules-load.service systemd.mask=systemd-binfmt.service \
    systemd.mask=systemd-random-seed.service systemd.mask=systemd-journal-flush.service \
    systemd.mask=modprobe@.service systemd.mask=dev-hugepages.mount systemd.mask=dev-mqueue.mount \
    systemd.mask=sys-kernel-debug.mount systemd.mask=sys-kernel-tracing.mount \
    modprobe.blacklist=floppy,pcspkr,psmouse,i2c_piix4,button,evdev,serio_raw,ata_piix,ata_generic";

impl Guest {
    pub(super) fn qemu(&self) -> Command {
        let Parts { name, number, janitor, hub, system, home, kubelet, .. } = &*self.0;
        let libraries = system.join("qemu/usr/lib/x86_64-linux-gnu");
        let (accelerator, cpu) = if has_kvm() { ("kvm", "host") } else { ("tcg", "Westmere") };
        // Emulating a second processor costs more than it gives, unless there is a kubelet to run.
        let (processors, memory) = if kubelet.is_some() { ("2", "2G") } else { ("1", "1G") };
        let (address, gateway) = (wiring::node_address(*number), wiring::gateway(*number));
        let flags =
            format!("{KERNEL_FLAGS} systemd.hostname={name} ADDRESS={address} GATEWAY={gateway}");
        let (monitor, root) = (escaped(&home.join("monitor")), escaped(&home.join("root.img")));
        let shared = escaped(janitor.state());

        let mut qemu = Command::new(janitor, libraries.join("ld-linux-x86-64.so.2"))
            .inside(Some(hub))
            .env("QEMU_MODULE_DIR", libraries.join("qemu"))
            .args([Path::new("--library-path"), &libraries])
            .arg(system.join("qemu/usr/bin/qemu-system-x86_64"))
            .args([Path::new("-L"), &system.join("qemu/usr/share/qemu")])
            .args([Path::new("-L"), &system.join("qemu/usr/share/seabios")])
            .args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
            .args(["-accel", accelerator, "-cpu", cpu, "-smp", processors, "-m", memory])
            .args(["-chardev", "file,id=log,path=/dev/stdout,append=on", "-serial", "chardev:log"])
            .args(["-qmp", &format!("unix:{monitor},server=on,wait=off")])
            .args([Path::new("-kernel"), &system.join("vmlinuz")])
            .args([Path::new("-initrd"), &system.join("initrd.img")])
            .args(["-append", &flags])
            .args(["-drive", &format!("file={root},format=raw,if=none,id=root,cache=unsafe")])
            .args(["-device", "virtio-blk,drive=root", "-device", "virtio-rng"])
            .args(["-device", "virtio-scsi"])
            .args(["-netdev", &format!("tap,id=net,ifname=node{number},script=no,downscript=no")])
            .args(["-device", "virtio-net,netdev=net,romfile="])
            .arg("-virtfs")
            .arg(format!("local,path={shared},mount_tag=lab,security_model=none,readonly=on"));
        for disk in &*lock(&self.0.plugged) {
            qemu = qemu.args(["-blockdev", &disk.storage().to_string()]);
            qemu = qemu.args(["-device", &disk.controller().to_string()]);
        }
        qemu
    }

    /// Sends a command to QEMU's monitor, in QMP, and returns its result.
    pub async fn monitor(&self, command: &str, arguments: Value) -> Result<Value> {
        let _turn = self.0.monitor.lock().await;
        let exchange = async {
            let (answers, mut requests) =
                UnixStream::connect(self.0.home.join("monitor")).await?.into_split();
            let request = json!({ "execute": command, "arguments": arguments, "id": "test" });
            let greeting = json!({ "execute": "qmp_capabilities" });
            requests.write_all(format!("{greeting}\n{request}\n").as_bytes()).await?;
            let mut answers = BufReader::new(answers).lines();
            while let Some(line) = answers.next_line().await? {
                let mut answer: Value = serde_json::from_str(&line)?;
                if let Some(error) = answer.get("error") {
                    bail!("{}", error["desc"]);
                } else if answer["id"] == "test" {
                    return Ok(answer["return"].take());
                }
            }
            bail!("QEMU has ended")
        };
        let answer = tokio::time::timeout(GUEST_DEADLINE, exchange).await?;
        answer.with_context(|| format!("{command} {arguments}"))
    }
}

/// Some clouds offer a `/dev/kvm` with no hardware behind it, on which an ordinary kernel does not boot.
fn has_kvm() -> bool {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    processors.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

/// A path as the value of one of QEMU's comma-separated options.
fn escaped(path: &Path) -> String {
    path.display().to_string().replace(',', ",,")
}
