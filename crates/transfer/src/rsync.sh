# shellcheck shell=sh
# Runs rsync on one volume, in a mount namespace of its own. Its standard input is a socket to the other side.
#
# Arguments: what mount needs to mount the volume. With RSYNC_OPTIONS it receives, and otherwise it sends.
set -eu
mount -n -t tmpfs tmpfs /mnt
mkdir /mnt/volume
mount -n --no-canonicalize "$@" /mnt/volume
cd /

# Of every file's name and content. With rsync's own comparison, one side reads a folder only after the other has.
# The argument goes into the digest if rsync fails, so that two failures do not match.
digest() {
    mount -n -o remount,bind,ro,nodev,nosymfollow /mnt/volume
    {
        rsync --recursive --links --devices --specials --dry-run --checksum --checksum-choice=xxh128 \
            --out-format='%C %n' /mnt/volume/ /mnt/none </dev/null || echo "$1"
    } | sha256sum
}

# Talks to the sender through descriptor 3.
pull() {
    # The second --xattrs includes those that rsync's own --fake-super stores.
    # shellcheck disable=SC2086 # The options are a list of words.
    rsync --archive --hard-links --acls --xattrs --xattrs --sparse --numeric-ids --delete --modify-window=-1 $RSYNC_OPTIONS \
        --blocking-io --rsh='sh -c "exec 4<&0; cat <&4 >&3 2>/dev/null & exec cat <&3" sh' source::volume/ /mnt/volume/ </dev/null 5>&- ||
        [ $? = "$HARMLESS_EXIT_CODE" ]
}

if [ -z "${RSYNC_OPTIONS-}" ]; then
    # The tenant may be changing the tree. Neither a link nor a device node must lead rsync out of it.
    mount -n -o remount,bind,ro,nodev /mnt/volume
    read -r wants_digest
    if [ -n "$wants_digest" ]; then digest source >&0; fi
    cat >/mnt/rsyncd.conf <<'CONFIG'
log file = /dev/null
reverse lookup = no
[volume]
path = /mnt/volume
use chroot = yes
read only = yes
uid = 0
gid = 0
numeric ids = yes
munge symlinks = no
CONFIG
    exec rsync --server --daemon --config=/mnt/rsyncd.conf . >&0
fi

mount -n -o remount,bind,nodev,nosymfollow /mnt/volume
# rsync makes hard links, but never separates two files that are no longer linked at the source.
if [ -n "${FORGET_LINKS-}" ]; then find /mnt/volume -xdev ! -type d -links +1 -delete; fi
exec 3<&0
echo "$COMPARE_CONTENT" >&3
if [ -n "$COMPARE_CONTENT" ]; then
    own=$(digest target)
    read -r theirs
    [ "$own" = "$theirs" ] || echo "the content differs"
    pull
else
    # Keeps the disk writing during the copy, until the pipe is closed.
    mkfifo /mnt/copying
    until timeout --foreground 1 cat; do sync --file-system /mnt/volume; done </mnt/copying 3<&- &
    exec 5>/mnt/copying
    pull
    exec 5>&-
    # The kernel reports a failed write to only one sync.
    wait $!
fi
sync --file-system /mnt/volume
