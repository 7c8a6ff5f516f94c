# shellcheck shell=sh
# Turns fresh namespaces into a machine of its own. No mount made here is seen outside.
#
# Arguments: host name, the node's folder, its log folder, the scratch path, then the paths that
# must stay visible.
set -eu
hostname=$1 home=$2 logs=$3 scratch=$4
shift 4

# This is the new UTS namespace's name, not the machine's.
echo "$hostname" >/proc/sys/kernel/hostname

# Our copy of someone else's mount would keep their loop device busy after they have unmounted it.
findmnt --raw --noheadings --output SOURCE,TARGET | while read -r source target; do
    case $source in /dev/loop*) ;; *) continue ;; esac
    for needed in /usr/bin "$@"; do
        case $needed/ in "${target%/}"/*) continue 2 ;; esac
    done
    umount --lazy --no-mtab "$target" 2>/dev/null || true
done

# cover FOLDER TARGET PATH...: mounts FOLDER over TARGET, and carries over each PATH that this would
# hide.
cover() {
    folder=$1 target=$2
    shift 2
    for needed; do
        case $needed in "$target"/*)
            mkdir -p "$folder${needed#"$target"}"
            mount --no-mtab --rbind "$needed" "$folder${needed#"$target"}"
            ;;
        esac
    done
    mount --no-mtab --rbind "$folder" "$target"
}

mkdir -p "$home/run" "$home/lib" "$home/scratch" "$home/sysctl" "$logs"
# In memory, because containerd and the kubelet sync every write.
mount --no-mtab -t tmpfs -o mode=755 tmpfs "$home/run"
mount --no-mtab -t tmpfs -o mode=755 tmpfs "$home/lib"
cover "$home/run" /run "$@"
cover "$home/lib" /var/lib "$@"
cover "$logs" /var/log "$@"
cover "$home/scratch" "$scratch" "$@"

# The kubelet would change these for the whole machine unless it finds these values, so it is shown
# copies.
while read -r setting value; do
    [ -e "/proc/sys/$setting" ] || continue
    echo "$value" >"$home/sysctl/${setting##*/}"
    mount --bind "$home/sysctl/${setting##*/}" "/proc/sys/$setting"
done <<SETTINGS
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
SETTINGS

# For HostToContainer propagation. The mounts were private until now, so they have no peers on the
# host.
mount --make-rshared /
