# shellcheck shell=sh disable=SC2317 # It does not see the calls that retry makes.
# Removes everything that one cluster made, once the pipe on stdin closes. The kernel closes it
# however the owning process ends, so this also runs after SIGKILL. It is a script because it must
# outlive that process.
#
# Arguments: the state folder, whose name is also the cgroup's; the log folder.
# The pipe carries one line: the process group that holds the cluster's processes.
trap '' HUP INT TERM PIPE
state=$1 logs=$2 status=0
read -r group
while read -r _; do :; done

retry() {
    tries=0
    until "$@" 2>/dev/null; do
        tries=$((tries + 1))
        if [ "$tries" -ge 1200 ]; then
            echo "lab: clean-up of $state gave up at: $*" >&2
            status=1
            return
        fi
        sleep 0.05
    done
}

cgroups() {
    for cgroup in /sys/fs/cgroup/"${state##*/}" /sys/fs/cgroup/*/"${state##*/}"; do
        [ -d "$cgroup" ] && find "$cgroup" "$@"
    done
}

# A node's first process is in the group, and ends last of all in its PID namespace. Its mounts go
# with it.
processes_ended() {
    # runc freezes a container while it updates it, and a frozen process does not die.
    cgroups -name freezer.state | while read -r freezer; do echo THAWED >"$freezer"; done
    ! grep -qsE "\) [^Z] [0-9]+ $group " /proc/[0-9]*/stat
}

cgroups_removed() {
    cgroups -depth -type d -delete
    [ -z "$(cgroups -maxdepth 0)" ]
}

loops_on() { losetup --noheadings --output NAME --associated "$1"; }

# Devices are found by what backs them, never by a remembered number, which could be someone else's
# by now. The kubelet stacks a loop device of its own on each Block volume.
detach_loops_on() {
    for device in $(loops_on "$1"); do
        (detach_loops_on "$device")
        (detach_loops_in "$device")
        losetup --detach "$device"
    done
}

# A pool's volumes are files in the device's filesystem. Their devices' discard limit would outlast them.
detach_loops_in() {
    number=$(cat "/sys/block/${1#/dev/}/dev")
    losetup --noheadings --output NAME,BACK-MAJ:MIN | while read -r device below; do
        [ "$below" = "$number" ] || continue
        queue=/sys/block/${device#/dev/}/queue
        # Some kernels refuse this.
        echo $(($(cat "$queue/discard_max_hw_bytes") >> 20 << 20)) >"$queue/discard_max_bytes" 2>/dev/null
        (detach_loops_on "$device")
        losetup --detach "$device"
    done
}

detached() { [ -z "$(loops_on "$1")" ]; }

if [ -n "$group" ]; then
    kill -KILL "-$group"
    retry processes_ended
fi
retry cgroups_removed
for file in "$state"/disks/*; do
    [ -f "$file" ] || continue
    detach_loops_on "$file"
    retry detached "$file"
done
[ -e "$state/keep-logs" ] || rm -rf "$logs" || status=1
if ! rm -rf --one-file-system "$state" 2>/dev/null; then
    # Tests leave immutable files and closed folders behind.
    chattr -R -f -i -a "$state"
    chmod -R u+rwX "$state"
    rm -rf --one-file-system "$state" || status=1
fi
exit "$status"
