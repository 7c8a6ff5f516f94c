#!/bin/bash
# The static provisioner's /scripts/*.sh are links to this file. Named as a blockCleanerCommand, they are not run:
# Holystone uses its own methods. They are here for users' own cleaners to call. Holystone holds the device's lock
# while those run, so these work with plain tools. Each leaves a device reading as zeros.
set -eu
name=${0##*/}
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

if [ "${1-}" = -h ]; then
    echo "fsclean.sh empties the folder LOCAL_PV_FILESYSTEM. The others erase the device LOCAL_PV_BLKDEVICE;"
    echo "shred.sh takes the number of random passes, 3 by default."
    exit 0
fi

case $name in
fsclean.sh)
    validateFilesystem
    exec holystone erase --yes "$LOCAL_PV_FILESYSTEM"
    ;;
blkdiscard.sh | quick_reset.sh)
    validateBlockDevice
    blkdiscard -- "$LOCAL_PV_BLKDEVICE" || echo "The device was not discarded; it is zeroed all the same."
    ;;
dd_zero.sh) validateBlockDevice ;;
shred.sh)
    validateBlockDevice
    # Unlike shred, blkdiscard refuses a device that is mounted.
    blkdiscard --zeroout --length 4096 -- "$LOCAL_PV_BLKDEVICE"
    shred -n "${1-3}" -- "$LOCAL_PV_BLKDEVICE"
    ;;
*) errorExit "$name is not the name of a cleaner" ;;
esac
exec blkdiscard --zeroout -- "$LOCAL_PV_BLKDEVICE"
