//! Carries an [`Invocation`] out: its guards first, then the erasure.

use std::path::PathBuf;

use holystone_erase::{
    Cleaner, Control, Disk, Drive, ErrorKind, Kind, Options, Request, RootAttributes,
};

use crate::permit::Held;
use crate::{Account, DEVICE_VARIABLE, FOLDER_VARIABLE, Invocation, Refusal};

/// An invocation that has passed its guards.
pub struct Approved {
    path: PathBuf,
    pub request: Request,
    pub options: Options,
    permit: Option<Held>,
}

impl Invocation {
    /// Passes the guards and erases. `control` brings its own bandwidth limit.
    pub fn run(&self, control: &Control) -> Account {
        let approved = match self.approve(&|_| ()) {
            Ok(approved) => approved,
            Err(refusal) => return refusal.into(),
        };
        if let Some(caution) = approved.caution() {
            tracing::warn!("{:?}: {caution}", approved.path);
        }
        approved.erase(control)
    }

    /// Passes the guards, waiting where they say so, and erases nothing.
    pub fn approve(&self, tell: &dyn Fn(&str)) -> Result<Approved, Refusal> {
        let (path, variable) = self.target()?;
        let (mut request, options) = self.request()?;
        if self.guards.has_rebooted()? {
            request.identity = None;
        }
        let permit = self.guards.pass(&path, request.identity.as_deref(), tell)?;
        if variable.is_some() || !self.not_identity.is_empty() || self.reset_root_attributes {
            let disk = holystone_erase::plan(&path, &request)?;
            self.accept(&disk, variable)?;
            if self.reset_root_attributes && disk.kind != Kind::Device {
                request.root_attributes = Some(RootAttributes::capture_plain(&path)?);
            }
            request.identity = Some(disk.identity.id);
        }
        Ok(Approved { path, request, options, permit })
    }

    /// The path, and the variable that it came from.
    fn target(&self) -> Result<(PathBuf, Option<&'static str>), Refusal> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        match (&self.path, variable(DEVICE_VARIABLE), variable(FOLDER_VARIABLE)) {
            (Some(path), ..) => Ok((path.clone(), None)),
            (None, Some(path), None) => Ok((path.into(), Some(DEVICE_VARIABLE))),
            (None, None, Some(path)) => Ok((path.into(), Some(FOLDER_VARIABLE))),
            _ => Err(Refusal::new(
                ErrorKind::Unsuitable,
                format!(
                    "give a PATH, or set exactly one of {DEVICE_VARIABLE} and {FOLDER_VARIABLE}"
                ),
            )),
        }
    }

    pub(crate) fn request(&self) -> Result<(Request, Options), Refusal> {
        let (method, options) = self.method.for_eraser(self.free_space);
        let cleaner = match &self.command[..] {
            [] => Cleaner { method, idle_priority: false },
            command => Cleaner::from_command(command)
                .map_err(|invalid| Refusal::new(ErrorKind::Unsuitable, invalid.to_string()))?,
        };
        let request = Request {
            identity: self.identity.clone(),
            method: cleaner.method,
            verification: self.verify,
            root_attributes: self.root_attributes.clone(),
            resume_from: self.resume_from.clone(),
            idle_priority: self.idle_priority || cleaner.idle_priority,
            no_offload: self.no_offload,
        };
        Ok((request, options))
    }

    fn accept(&self, disk: &Disk, variable: Option<&str>) -> Result<(), Refusal> {
        if self.not_identity.contains(&disk.identity.id) {
            let message = format!("found the disk {}, which another volume owns", disk.identity);
            return Err(Refusal::new(ErrorKind::WrongIdentity, message));
        }
        let reason = match (variable, disk.kind == Kind::Device) {
            (Some(DEVICE_VARIABLE), false) => "is not a block device",
            (Some(FOLDER_VARIABLE), true) => "is not a folder",
            _ => return Ok(()),
        };
        Err(Refusal::unsuitable(&disk.resolved_path, reason))
    }
}

impl Approved {
    /// Makes the eraser's own checks, and says which disk it would erase. After this it erases no other.
    pub fn plan(&mut self) -> Result<Disk, Refusal> {
        let disk = holystone_erase::plan_with(&self.path, &self.request, self.options)?;
        self.request.identity = Some(disk.identity.id.clone());
        Ok(disk)
    }

    /// What to tell an admin first, if erasing may fill storage below the disk.
    pub fn caution(&self) -> Option<String> {
        holystone_erase::caution(&self.path, &self.request, self.options)
    }

    pub fn erase(&self, control: &Control) -> Account {
        let drive = Drive::below(&self.path);
        let erase =
            || holystone_erase::erase_with(&self.path, &self.request, self.options, control);
        let result = match &self.permit {
            Some(permit) => permit.while_valid(control, erase),
            None => erase(),
        };
        Account::new(result, drive, control)
    }
}
