# shellcheck shell=sh
# Cleaners that were written for the static provisioner's image may source this file and call these by name.

errorExit() {
    printf '%s\n' "$*" >&2
    exit 1
}

validateBlockDevice() {
    test -b "${LOCAL_PV_BLKDEVICE-}" || errorExit "LOCAL_PV_BLKDEVICE must name a block device: '${LOCAL_PV_BLKDEVICE-}'"
}

validateFilesystem() {
    test -d "${LOCAL_PV_FILESYSTEM-}" || errorExit "LOCAL_PV_FILESYSTEM must name a folder: '${LOCAL_PV_FILESYSTEM-}'"
}
