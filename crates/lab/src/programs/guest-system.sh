# shellcheck shell=sh
# Makes a guest's kernel, initrd, root disk and SSH key, and a QEMU to run them, from Debian's
# packages. It runs in a mount namespace of its own, so no mount outlives it.
#
# Argument: the folder to fill.
set -eu
cd "$1"
suite=trixie
rm -rf --one-file-system ./*

bootstrap() {
    mmdebstrap --quiet --mode=root --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' "$@"
}

# Unpacked with its own libraries: installed, it would clash with another version of qemu-utils.
bootstrap --variant=extract --include=qemu-system-x86 "$suite" qemu

# The kernel is only unpacked, because installing it would build a large initrd.
# shellcheck disable=SC2016
bootstrap --variant=apt \
    --include=systemd-sysv,udev,dbus,kmod,procps,iproute2,openssh-server,busybox-static \
    --include=containerd,runc,containernetworking-plugins,nfs-kernel-server \
    --include=lvm2,dmeventd,thin-provisioning-tools,mdadm,cryptsetup-bin,nvme-cli,sg3-utils \
    --include=fdisk,e2fsprogs,xfsprogs,btrfs-progs,attr,acl \
    --customize-hook='chroot "$1" sh -c "apt-get -qq download \$(apt-cache depends linux-image-amd64 | sed -n \"s/.*Depends: //p\")"' \
    "$suite" root
dpkg-deb --extract root/linux-image-*.deb kernel
rm root/linux-image-*.deb
mv kernel/boot/vmlinuz-* vmlinuz
mv kernel/usr/lib/modules root/usr/lib/
version=$(ls root/usr/lib/modules)
for unused in sound drivers/gpu drivers/media drivers/net/ethernet drivers/net/wireless drivers/usb; do
    rm -r "root/usr/lib/modules/$version/kernel/$unused"
done
chroot root depmod "$version"

mkdir -p initrd/dev initrd/root
cp root/usr/bin/busybox initrd/
chroot root modprobe --set-version "$version" --all --show-depends virtio_pci virtio_blk virtio_net crc32c_generic ext4 |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >modules
while read -r module; do
    name=$(basename "$module" .xz)
    initrd/busybox xzcat "root$module" >"initrd/$name"
    echo "/busybox insmod /$name"
done <modules >initrd/modules
# The kernel passes ADDRESS and GATEWAY on from its command line.
cat >initrd/init <<'INIT'
#!/busybox sh
. /modules
/busybox ip link set eth0 up
/busybox ip address add "$ADDRESS/30" dev eth0
/busybox ip route add default via "$GATEWAY"
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /root
exec /busybox switch_root /root /sbin/init
INIT
chmod +x initrd/init
(cd initrd && find . | ./busybox cpio -o -H newc) >initrd.img

ssh-keygen -q -t ed25519 -N '' -C lab -f key
install -D -m 600 key.pub root/root/.ssh/authorized_keys
cat >root/etc/ssh/sshd_config.d/lab.conf <<'SSHD'
HostKey /etc/ssh/ssh_host_ed25519_key
LoginGraceTime 0
MaxSessions 100
PerSourcePenalties no
UsePAM no
SSHD
cat >root/etc/systemd/system/announce.service <<'UNIT'
[Unit]
After=ssh.service
[Service]
ExecStart=sh -c 'echo lab: the guest is up >/dev/console'
UNIT
chroot root systemctl --quiet add-wants multi-user.target announce.service
# Emulation is slow, so what few tests need is started by them, and the rest never.
chroot root systemctl --quiet disable containerd nfs-server nfs-client.target nfs-blkmap rpcbind
chroot root systemctl --quiet mask getty.target timers.target systemd-logind lvm2-monitor mdmonitor \
    e2scrub_reap nvmf-autoconnect nvmefc-boot-connections ldconfig systemd-journal-catalog-update
rm -f root/etc/hostname root/etc/resolv.conf

mkfs.ext4 -q -m 0 -N 65536 -E lazy_itable_init=0 -d root root.img 3G
rm -r --one-file-system root kernel initrd modules key.pub
