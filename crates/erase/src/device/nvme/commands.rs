//! The admin commands of the NVMe Base Specification that an erasure needs, and what rules them out.

use std::fs::File;
use std::io;

use crate::DriveErase;
use crate::sys::{self, NvmeCommand, field};

pub const IDENTIFY: u8 = 0x06;
pub const FORMAT: u8 = 0x80;
pub const SANITIZE: u8 = 0x84;
const SANITIZE_LOG: u32 = 0x81;
/// The kernel resets a controller that takes longer, and some drives write every block.
const FORMAT_TIMEOUT_MS: u32 = 24 * 3600 * 1000;

// What Identify is asked for.
const NAMESPACE: u32 = 0x00;
const CONTROLLER: u32 = 0x01;
const ATTACHED_NAMESPACES: u32 = 0x02;
const ALL_NAMESPACES: u32 = 0x10;

/// A drive's admin queue. The tests supply a model of the specification.
pub trait Admin: Sync {
    fn send(&self, command: NvmeCommand, reply: &mut [u8]) -> io::Result<()>;
}

impl Admin for &File {
    fn send(&self, command: NvmeCommand, reply: &mut [u8]) -> io::Result<()> {
        sys::nvme_admin(self, command, reply)
    }
}

/// A command that is known to reach one namespace and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub how: DriveErase,
    pub command: NvmeCommand,
    /// Such as `block erase`.
    pub technique: &'static str,
}

/// What a drive says of itself and of one of its namespaces. The names in comments are the specification's.
pub struct Description {
    id: u32,
    controller: [u8; 4096],
    namespace: [u8; 4096],
    namespaces: Vec<u32>,
}

impl Description {
    pub fn read(drive: &dyn Admin, id: u32) -> io::Result<Self> {
        let (controller, namespace) =
            (identify(drive, CONTROLLER, 0)?, identify(drive, NAMESPACE, id)?);
        let mut this = Self { id, controller, namespace, namespaces: Vec::new() };
        let list = if this.lists_all_namespaces() { ALL_NAMESPACES } else { ATTACHED_NAMESPACES };
        let list = identify(drive, list, 0)?;
        let ids = list.chunks_exact(4).map(|id| u32::from_le_bytes(field(id, 0)));
        this.namespaces = ids.filter(|&id| id != 0).collect();
        Ok(this)
    }

    /// OACS: it has namespace management.
    fn lists_all_namespaces(&self) -> bool {
        self.controller[256] & 0b1000 != 0
    }

    /// The error follows the device's path in a sentence.
    pub fn order(&self, how: DriveErase) -> Result<Order, &'static str> {
        // CMIC and NMIC. NN proves nothing, as each controller's private namespace may have the same number.
        let has_other_controllers = self.controller[76] & 0b110 != 0;
        let is_shared = self.namespace[30] & 1 != 0;
        if self.namespaces != [self.id] {
            return Err(
                "is not its drive's only namespace, and the drive's own erase could reach the others",
            );
        }
        if has_other_controllers && !self.lists_all_namespaces() {
            return Err(
                "is on a drive that may have namespaces that cannot be seen from here, and its own erase could reach them",
            );
        }
        if is_shared {
            return Err(
                "is a namespace that other controllers may share, so the drive's own erase is not safe",
            );
        }
        match how {
            DriveErase::NvmeFormat => self.format(),
            DriveErase::NvmeSanitize => self.sanitize(),
        }
    }

    fn format(&self) -> Result<Order, &'static str> {
        // OACS.
        if self.controller[256] & 0b10 == 0 {
            return Err("is on a drive that has no Format NVM command; choose another method");
        }
        // FNA.
        let (secure_erase, technique) = match self.controller[524] & 0b100 {
            0 => (1, "user data erase"),
            _ => (2, "cryptographic erase"),
        };
        // FLBAS and DPS, so that sectors, metadata and protection stay as they are.
        let (sectors, protection) = (u32::from(self.namespace[26]), u32::from(self.namespace[29]));
        let layout = (sectors & 0x1F) | (protection & 0xF) << 5 | (sectors >> 5 & 0b11) << 12;
        let command = NvmeCommand {
            opcode: FORMAT,
            namespace: self.id,
            word_10: layout | secure_erase << 9,
            timeout_ms: FORMAT_TIMEOUT_MS,
        };
        Ok(Order { how: DriveErase::NvmeFormat, command, technique })
    }

    /// AUSE stays off, so that after a failure the drive gives no data out until a Sanitize succeeds.
    fn sanitize(&self) -> Result<Order, &'static str> {
        const ONE_PASS: u32 = 1 << 4;
        // SANICAP.
        let (word_10, technique) = match self.controller[328] {
            can if can & 0b010 != 0 => (2, "block erase"),
            can if can & 0b001 != 0 => (4, "cryptographic erase"),
            can if can & 0b100 != 0 => (3 | ONE_PASS, "overwrite"),
            _ => return Err("is on a drive that has no Sanitize command; choose another method"),
        };
        let command = NvmeCommand { opcode: SANITIZE, word_10, ..NvmeCommand::default() };
        Ok(Order { how: DriveErase::NvmeSanitize, command, technique })
    }
}

fn identify(drive: &dyn Admin, what: u32, namespace: u32) -> io::Result<[u8; 4096]> {
    let mut reply = [0; 4096];
    let command = NvmeCommand { opcode: IDENTIFY, namespace, word_10: what, timeout_ms: 0 };
    drive.send(command, &mut reply).map(|()| reply)
}

/// How much of a running Format is done, from 0 to 1, if the drive tells.
pub fn format_progress(drive: &dyn Admin, namespace: u32) -> Option<f64> {
    // FPI.
    let indicator = identify(drive, NAMESPACE, namespace).ok()?[32];
    let percent_left = (indicator & 0x7F).min(100);
    (indicator & 0x80 != 0 && percent_left > 0).then(|| 1.0 - f64::from(percent_left) / 100.0)
}

/// The drive's most recent Sanitize.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sanitizing {
    /// There was none, or it is in a state that this code does not know.
    Other,
    /// With how much is done, from 0 to 1.
    Running(f64),
    Done {
        written_since: bool,
    },
    Failed,
}

impl Sanitizing {
    pub fn read(drive: &dyn Admin) -> io::Result<Self> {
        let mut log = [0; NvmeCommand::LOG_SIZE];
        drive.send(NvmeCommand::log(SANITIZE_LOG), &mut log)?;
        // SPROG and SSTAT.
        let [progress, status] = [0, 2].map(|offset| u16::from_le_bytes(field(&log, offset)));
        Ok(match status & 0b111 {
            1 | 4 => Self::Done { written_since: status & 0x100 == 0 },
            2 => Self::Running(f64::from(progress) / 65536.0),
            3 => Self::Failed,
            _ => Self::Other,
        })
    }
}
