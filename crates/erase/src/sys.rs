//! The ioctls and system calls that have no safe wrapper. All of Holystone's unsafe code is here.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::fs::Dev;
use rustix::io::{Errno, FdFlags, Result, fcntl_setfd};
use rustix::ioctl::{IntegerSetter, NoArg, Opcode, Setter, Updater, ioctl, opcode};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

const BLOCK: u8 = 0x12;
const BTRFS: u8 = 0x94;

/// Lets the kernel fill a buffer.
///
/// # Safety
/// On this descriptor, `OPCODE` must touch no more than the `N` bytes of its argument.
unsafe fn query<const OPCODE: Opcode, const N: usize>(
    fd: impl AsFd,
    mut buffer: [u8; N],
) -> Result<[u8; N]> {
    // SAFETY: the caller vouches for the size, and every bit pattern is a valid byte array.
    unsafe { ioctl(fd, Updater::<OPCODE, _>::new(&mut buffer)) }?;
    Ok(buffer)
}

pub fn field<const N: usize>(buffer: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| buffer[offset + index])
}

pub fn device_size(device: impl AsFd) -> Result<u64> {
    const BLKGETSIZE64: Opcode = opcode::read::<usize>(BLOCK, 114);
    // SAFETY: writes one u64.
    unsafe { query::<BLKGETSIZE64, 8>(device, [0; 8]) }.map(u64::from_ne_bytes)
}

pub fn discard(device: impl AsFd, range: Range<u64>) -> Result<()> {
    const BLKDISCARD: Opcode = opcode::none(BLOCK, 119);
    // SAFETY: reads two u64, a start and a length.
    unsafe { ioctl(device, Setter::<BLKDISCARD, _>::new([range.start, range.end - range.start])) }
}

pub fn zero_out(device: impl AsFd, range: Range<u64>) -> Result<()> {
    const BLKZEROOUT: Opcode = opcode::none(BLOCK, 127);
    // SAFETY: reads two u64, a start and a length.
    unsafe { ioctl(device, Setter::<BLKZEROOUT, _>::new([range.start, range.end - range.start])) }
}

pub fn drop_cached_pages(device: impl AsFd) -> Result<()> {
    const BLKFLSBUF: Opcode = opcode::none(BLOCK, 97);
    // SAFETY: takes no argument.
    unsafe { ioctl(device, NoArg::<BLKFLSBUF>::new()) }
}

/// Makes the kernel forget a partition. The partition table is not touched.
pub fn forget_partition(disk: impl AsFd, number: c_int) -> Result<()> {
    const BLKPG: Opcode = opcode::none(BLOCK, 105);
    const BLKPG_DEL_PARTITION: c_int = 2;
    #[repr(C)]
    struct Partition {
        start: i64,
        length: i64,
        number: c_int,
        names: [u8; 128],
    }
    #[repr(C)]
    struct Argument {
        operation: c_int,
        flags: c_int,
        length: c_int,
        data: *mut c_void,
    }
    let mut partition = Partition { start: 0, length: 0, number, names: [0; 128] };
    let argument = Argument {
        operation: BLKPG_DEL_PARTITION,
        flags: 0,
        length: size_of::<Partition>() as c_int,
        data: (&raw mut partition).cast(),
    };
    // SAFETY: the structs mirror blkpg_ioctl_arg and blkpg_partition, and outlive the call.
    unsafe { ioctl(disk, Setter::<BLKPG, _>::new(argument)) }
}

/// Stops an md array. Its members keep their data.
pub fn stop_array(array: impl AsFd) -> Result<()> {
    const STOP_ARRAY: Opcode = opcode::none(9, 0x32);
    // SAFETY: takes no argument.
    unsafe { ioctl(array, NoArg::<STOP_ARRAY>::new()) }
}

/// Removes a device-mapper device. The devices below it keep their data.
pub fn remove_mapping(control: impl AsFd, uuid: &str) -> Result<()> {
    const SIZE: usize = 312;
    const DM_DEV_REMOVE: Opcode = opcode::read_write::<[u8; SIZE]>(0xFD, 4);
    let mut request = [0; SIZE];
    let version_and_size = [4, 0, 0, SIZE as u32].map(u32::to_ne_bytes);
    request[..16].copy_from_slice(version_and_size.as_flattened());
    request[176..304].get_mut(..uuid.len()).ok_or(Errno::INVAL)?.copy_from_slice(uuid.as_bytes());
    // SAFETY: touches the dm_ioctl, whose `data_size` says that nothing follows it.
    unsafe { query::<DM_DEV_REMOVE, SIZE>(control, request) }.map(drop)
}

/// An NVMe admin command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NvmeCommand {
    pub opcode: u8,
    pub namespace: u32,
    pub word_10: u32,
    /// Zero is the kernel's default, a minute.
    pub timeout_ms: u32,
}

impl NvmeCommand {
    pub const GET_LOG_PAGE: u8 = 0x02;
    pub const LOG_SIZE: usize = 512;

    /// Reads [`Self::LOG_SIZE`] bytes of one of the whole drive's logs.
    pub fn log(page: u32) -> Self {
        /// Leaves the drive's pending event for whoever else watches it.
        const RETAIN_EVENT: u32 = 1 << 15;
        let last_word = Self::LOG_SIZE as u32 / 4 - 1;
        let word_10 = last_word << 16 | RETAIN_EVENT | page;
        Self { opcode: Self::GET_LOG_PAGE, namespace: u32::MAX, word_10, timeout_ms: 0 }
    }
}

/// The health log of the drive that an NVMe namespace is on.
pub fn nvme_health_log(namespace: impl AsFd) -> std::io::Result<[u8; 512]> {
    let mut log = [0; NvmeCommand::LOG_SIZE];
    nvme_admin(namespace, NvmeCommand::log(0x02), &mut log).map(|()| log)
}

/// `reply` must have room for all that the command returns.
pub fn nvme_admin(
    namespace: impl AsFd,
    sent: NvmeCommand,
    reply: &mut [u8],
) -> std::io::Result<()> {
    const NVME_IOCTL_ADMIN_CMD: Opcode = opcode::read_write::<AdminCommand>(b'N', 0x41);
    #[derive(Default)]
    #[repr(C)]
    struct AdminCommand {
        opcode_and_flags: [u8; 4],
        namespace: u32,
        unused: [u64; 2],
        data: u64,
        metadata_length: u32,
        data_length: u32,
        words: [u32; 6],
        timeout_ms: u32,
        result: u32,
    }
    let mut command = AdminCommand {
        opcode_and_flags: [sent.opcode, 0, 0, 0],
        namespace: sent.namespace,
        data: if reply.is_empty() { 0 } else { reply.as_mut_ptr() as u64 },
        data_length: reply.len() as u32,
        words: [sent.word_10, 0, 0, 0, 0, 0],
        timeout_ms: sent.timeout_ms,
        ..AdminCommand::default()
    };
    let fd = namespace.as_fd().as_raw_fd();
    // SAFETY: the struct mirrors nvme_passthru_cmd, and `data` has `data_length` bytes. rustix would drop
    // the positive result with which the drive reports an error.
    match unsafe { libc::ioctl(fd, NVME_IOCTL_ADMIN_CMD as _, &raw mut command) } {
        0 => Ok(()),
        -1 => Err(std::io::Error::last_os_error()),
        status => Err(std::io::Error::other(format!("NVMe status {status:#x}"))),
    }
}

/// Discards the free blocks in this range of a filesystem.
pub fn trim(folder: impl AsFd, range: Range<u64>) -> Result<()> {
    const FITRIM: Opcode = opcode::read_write::<[u64; 3]>(b'X', 121);
    let mut start_length_least = [range.start, range.end - range.start, 0];
    // SAFETY: the opcode encodes the size of fstrim_range.
    unsafe { ioctl(folder, Updater::<FITRIM, _>::new(&mut start_length_least)) }
}

/// Where the filesystem says that a file's first byte is.
pub fn first_extent(file: impl AsFd) -> Result<Option<u64>> {
    const FS_IOC_FIEMAP: Opcode = opcode::read_write::<[u8; 32]>(b'f', 11);
    let mut request = [0; 32 + 56];
    request[8..16].copy_from_slice(&1_u64.to_ne_bytes());
    request[24..28].copy_from_slice(&1_u32.to_ne_bytes());
    // SAFETY: writes a fiemap, and after it the one fiemap_extent that it announces.
    let reply = unsafe { query::<FS_IOC_FIEMAP, _>(file, request) }?;
    let is_mapped = u32::from_ne_bytes(field(&reply, 20)) == 1;
    Ok(is_mapped.then(|| u64::from_ne_bytes(field(&reply, 40))))
}

/// What a loop device is attached to.
pub struct LoopBacking {
    pub filesystem: Dev,
    pub inode: u64,
    /// Set if the backing file is itself a block device.
    pub device: Option<Dev>,
    pub offset: u64,
    pub size_limit: Option<u64>,
    /// The name given when attaching. Unlike the path in sysfs, it is the same in every namespace.
    pub name: Vec<u8>,
}

pub fn loop_backing(loop_device: impl AsFd) -> Result<LoopBacking> {
    const LOOP_GET_STATUS64: Opcode = 0x4C05;
    // SAFETY: writes one loop_info64, which is 232 bytes.
    let info = unsafe { query::<LOOP_GET_STATUS64, 232>(loop_device, [0; 232]) }?;
    let word = |index: usize| u64::from_ne_bytes(field(&info, index * 8));
    Ok(LoopBacking {
        filesystem: word(0),
        inode: word(1),
        device: Some(word(2)).filter(|&device| device != 0),
        offset: word(3),
        size_limit: Some(word(4)).filter(|&limit| limit != 0),
        name: info[56..120].iter().copied().take_while(|&byte| byte != 0).collect(),
    })
}

/// Makes `/dev/loop{number}`. `control` is `/dev/loop-control`.
pub fn add_loop(control: impl AsFd, number: u32) -> Result<()> {
    const LOOP_CTL_ADD: Opcode = 0x4C80;
    // SAFETY: takes an integer.
    unsafe { ioctl(control, IntegerSetter::<LOOP_CTL_ADD>::new_usize(number as usize)) }
}

/// Fails for one that is attached or open.
pub fn remove_loop(control: impl AsFd, number: u32) -> Result<()> {
    const LOOP_CTL_REMOVE: Opcode = 0x4C81;
    // SAFETY: takes an integer.
    unsafe { ioctl(control, IntegerSetter::<LOOP_CTL_REMOVE>::new_usize(number as usize)) }
}

/// With sectors of 512 bytes, and direct I/O where the backing file allows that. A `size_limit` of 0 is none.
pub fn attach_loop(
    device: impl AsFd,
    backing: impl AsFd,
    name: &[u8],
    size_limit: u64,
) -> Result<()> {
    const LOOP_CONFIGURE: Opcode = 0x4C0A;
    const DIRECT_IO: u32 = 16;
    const LONGEST_NAME: usize = 63;
    // A loop_config: the descriptor, the sector size, and a loop_info64 from byte 8 on.
    let mut config = [0; 304];
    config[..4].copy_from_slice(&backing.as_fd().as_raw_fd().to_ne_bytes());
    config[4..8].copy_from_slice(&512_u32.to_ne_bytes());
    config[40..48].copy_from_slice(&size_limit.to_ne_bytes());
    config[60..64].copy_from_slice(&DIRECT_IO.to_ne_bytes());
    let name = &name[..name.len().min(LONGEST_NAME)];
    config[64..64 + name.len()].copy_from_slice(name);
    // SAFETY: reads one loop_config, which is 304 bytes.
    unsafe { query::<LOOP_CONFIGURE, 304>(device, config) }.map(drop)
}

/// Takes effect when the device is last closed.
pub fn detach_loop(device: impl AsFd) -> Result<()> {
    const LOOP_CLR_FD: Opcode = 0x4C01;
    // SAFETY: takes no argument.
    unsafe { ioctl(device, NoArg::<LOOP_CLR_FD>::new()) }
}

pub fn resize_loop(device: impl AsFd) -> Result<()> {
    const LOOP_SET_CAPACITY: Opcode = 0x4C07;
    // SAFETY: takes no argument.
    unsafe { ioctl(device, NoArg::<LOOP_SET_CAPACITY>::new()) }
}

/// Works on most filesystems since Linux 6.9, but not on btrfs.
pub fn filesystem_uuid(folder: impl AsFd) -> Result<[u8; 16]> {
    const FS_IOC_GETFSUUID: Opcode = opcode::read::<[u8; 17]>(0x15, 0);
    // SAFETY: the opcode encodes the size of fsuuid2, a length byte and 16 more.
    unsafe { query::<FS_IOC_GETFSUUID, 17>(folder, [0; 17]) }.map(|reply| field(&reply, 1))
}

pub fn xfs_uuid(folder: impl AsFd) -> Result<[u8; 16]> {
    const XFS_IOC_FSGEOMETRY: Opcode = opcode::read::<[u8; 256]>(b'X', 126);
    // SAFETY: the opcode encodes the size of xfs_fsop_geom.
    unsafe { query::<XFS_IOC_FSGEOMETRY, 256>(folder, [0; 256]) }.map(|reply| field(&reply, 64))
}

pub fn btrfs_uuid(folder: impl AsFd) -> Result<[u8; 16]> {
    const BTRFS_IOC_FS_INFO: Opcode = opcode::read::<[u8; 1024]>(BTRFS, 31);
    // SAFETY: the opcode encodes the size of btrfs_ioctl_fs_info_args.
    unsafe { query::<BTRFS_IOC_FS_INFO, 1024>(folder, [0; 1024]) }.map(|reply| field(&reply, 16))
}

/// The inode number of the top folder of every btrfs subvolume.
pub const SUBVOLUME_INODE: u64 = 256;

/// The ID of the subvolume that holds the folder.
pub fn btrfs_subvolume(folder: impl AsFd) -> Result<u64> {
    const BTRFS_IOC_INO_LOOKUP: Opcode = opcode::read_write::<[u8; 4096]>(BTRFS, 18);
    let mut request = [0; 4096];
    request[8..16].copy_from_slice(&SUBVOLUME_INODE.to_ne_bytes());
    // SAFETY: the opcode encodes the size of btrfs_ioctl_ino_lookup_args.
    let reply = unsafe { query::<BTRFS_IOC_INO_LOOKUP, 4096>(folder, request) }?;
    Ok(u64::from_ne_bytes(field(&reply, 0)))
}

pub fn btrfs_make_writable(subvolume: impl AsFd) -> Result<()> {
    const BTRFS_IOC_SUBVOL_SETFLAGS: Opcode = opcode::write::<u64>(BTRFS, 26);
    // SAFETY: reads one u64.
    unsafe { ioctl(subvolume, Setter::<BTRFS_IOC_SUBVOL_SETFLAGS, u64>::new(0)) }
}

/// The first few of a folder's extended attributes, however many it has.
pub fn btrfs_some_xattr_names(folder: impl AsFd) -> Result<Vec<Vec<u8>>> {
    const BTRFS_IOC_TREE_SEARCH_V2: Opcode = opcode::read_write::<[u8; HEADER]>(BTRFS, 17);
    const HEADER: usize = 112;
    /// No item is larger than a tree node.
    const ROOM: usize = 64 << 10;
    const XATTR_ITEM: u32 = 24;
    let inode = rustix::fs::fstat(&folder)?.st_ino;
    // The folder's own subvolume; the range of objects, of offsets and of transactions.
    let ranges = [0, inode, inode, 0, u64::MAX, 0, u64::MAX].map(u64::to_ne_bytes);
    let types_and_count = [XATTR_ITEM, XATTR_ITEM, u32::MAX].map(u32::to_ne_bytes);
    let mut request = [0; HEADER + ROOM];
    request[..56].copy_from_slice(ranges.as_flattened());
    request[56..68].copy_from_slice(types_and_count.as_flattened());
    request[104..HEADER].copy_from_slice(&(ROOM as u64).to_ne_bytes());
    // SAFETY: writes btrfs_ioctl_search_args_v2, and after it the ROOM bytes that it announces.
    let reply = unsafe { query::<BTRFS_IOC_TREE_SEARCH_V2, _>(folder, request) }?;

    let (mut names, mut rest) = (Vec::new(), &reply[HEADER..]);
    for _ in 0..u32::from_ne_bytes(field(&reply, 64)) {
        // A btrfs_ioctl_search_header, then a btrfs_dir_item and its name. Names with the same hash
        // follow in the same item, and come first in a later call.
        let (header, item) = rest.split_at_checked(32).ok_or(Errno::IO)?;
        let length = u32::from_ne_bytes(field(header, 28)) as usize;
        let (entry, name) = item.split_at_checked(30).ok_or(Errno::IO)?;
        let name_length = u16::from_le_bytes(field(entry, 27)).into();
        names.push(name.get(..name_length).ok_or(Errno::IO)?.to_vec());
        rest = item.get(length..).ok_or(Errno::IO)?;
    }
    Ok(names)
}

/// The first few of a folder's extended attributes in each namespace, however many it has.
pub fn xfs_some_xattr_names(folder: impl AsFd) -> Result<Vec<Vec<u8>>> {
    const XFS_IOC_FD_TO_HANDLE: Opcode = opcode::read_write::<HandleRequest>(b'X', 106);
    const XFS_IOC_ATTRLIST_BY_HANDLE: Opcode = opcode::write::<ListRequest>(b'X', 122);
    #[derive(Clone, Copy, Default)]
    #[repr(C)]
    struct HandleRequest {
        fd: c_int,
        path: *mut c_void,
        open_flags: u32,
        handle: *mut c_void,
        handle_length: u32,
        new_handle: *mut c_void,
        new_handle_length: *mut u32,
    }
    #[repr(C)]
    struct ListRequest {
        file: HandleRequest,
        cursor: [u32; 4],
        namespace: u32,
        length: u32,
        buffer: *mut c_void,
    }
    let (mut handle, mut handle_length) = ([0_u64; 16], 0);
    let mut file = HandleRequest {
        fd: folder.as_fd().as_raw_fd(),
        new_handle: handle.as_mut_ptr().cast(),
        new_handle_length: &raw mut handle_length,
        ..HandleRequest::default()
    };
    // SAFETY: the struct mirrors xfs_fsop_handlereq, and a handle is 24 bytes.
    unsafe { ioctl(&folder, Updater::<XFS_IOC_FD_TO_HANDLE, _>::new(&mut file)) }?;
    let file = HandleRequest { handle: file.new_handle, handle_length, ..HandleRequest::default() };

    let mut names = Vec::new();
    for (namespace, prefix) in [(0, "user."), (2, "trusted."), (8, "security.")] {
        let mut list = vec![0_u8; 32 << 10];
        let (length, buffer) = (list.len() as u32, list.as_mut_ptr().cast());
        let mut request = ListRequest { file, cursor: [0; 4], namespace, length, buffer };
        // SAFETY: the struct mirrors xfs_fsop_attrlist_handlereq, and `buffer` has `length` bytes.
        unsafe { ioctl(&folder, Updater::<XFS_IOC_ATTRLIST_BY_HANDLE, _>::new(&mut request)) }?;
        // A count, a flag and then offsets, each of a value's length that is followed by its name.
        let count = u32::from_ne_bytes(field(&list, 0)) as usize;
        for offset in list[8..].chunks_exact(4).take(count) {
            let offset = u32::from_ne_bytes(field(offset, 0)) as usize;
            let name =
                list.get(offset + 4..).ok_or(Errno::IO)?.iter().take_while(|&&byte| byte != 0);
            names.push(prefix.bytes().chain(name.copied()).collect());
        }
    }
    Ok(names)
}

/// Gives this thread, and the threads and processes that it starts, idle I/O priority.
pub fn use_idle_io_priority() -> std::io::Result<()> {
    const IOPRIO_WHO_PROCESS: libc::c_long = 1;
    const THIS_THREAD: libc::c_long = 0;
    const IDLE: libc::c_long = 3 << 13;
    // SAFETY: takes only integers.
    match unsafe { libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, THIS_THREAD, IDLE) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// Starts a process that inherits `lock` and is killed if the calling thread ends.
pub fn spawn_tethered(mut command: Command, lock: BorrowedFd) -> std::io::Result<Child> {
    let (parent, lock) = (getpid(), lock.as_raw_fd());
    let tether = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(Errno::SRCH.into());
        }
        // SAFETY: `lock` stays borrowed until this function returns, and the fork copied it.
        Ok(fcntl_setfd(unsafe { BorrowedFd::borrow_raw(lock) }, FdFlags::empty())?)
    };
    // SAFETY: the closure makes only system calls; it neither allocates nor takes locks.
    unsafe { command.pre_exec(tether) }.spawn()
}
