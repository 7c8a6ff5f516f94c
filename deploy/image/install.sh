#!/bin/sh
# Finishes the image in the folder given, which has Debian and packages.txt, for `cargo image` and the Dockerfile alike.
# The packages are for pools, moves and users' own cleaner commands. lvm is the node's own.
set -eu
here=$(dirname "$0")
root=${1%/}

install -D -m 755 -t "$root/scripts" "$here/cleaner.sh" "$here/common.sh"
for name in blkdiscard dd_zero fsclean quick_reset shred; do
    ln -s cleaner.sh "$root/scripts/$name.sh"
done
install -D -m 644 "$here/../../LICENSE" "$root/usr/share/doc/holystone/copyright"

# The node's kernel mounts what these make, and may be older than Debian's.
sed -i 's/,orphan_file//' "$root/etc/mke2fs.conf"
test -f "$root/usr/share/xfsprogs/mkfs/lts_5.10.conf"
cat >"$root/usr/local/sbin/mkfs.xfs" <<'WRAPPER'
#!/bin/sh
exec /usr/sbin/mkfs.xfs -c options=/usr/share/xfsprogs/mkfs/lts_5.10.conf "$@"
WRAPPER
chmod 755 "$root/usr/local/sbin/mkfs.xfs"
