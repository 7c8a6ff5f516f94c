//! Finds out whether devices are unused and blank, each on a thread of its own, and remembers the answers.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use holystone_erase::{Bandwidth, Control, DeviceState, ListedDevice};
use parking_lot::Mutex;

const RETRY_AFTER: Duration = Duration::from_secs(60);
/// An erasure by this node ends the wait sooner.
const REREAD_AFTER: Duration = Duration::from_secs(3600);
/// A disk is not kept busy with reads that end the same way each time.
const REST_PER_READ: u32 = 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotBlank {
    #[error("it is in use: {0}")]
    InUse(String),
    #[error("it holds data; if nobody needs that, run on the node: holystone erase {0}")]
    Data(String),
    #[error("it cannot be checked: {0}")]
    Unknown(String),
}

/// Takes a moment, and finds any user, partition table or signature. It claims the device for an instant.
pub fn glance(device: &ListedDevice, state: &DeviceState) -> Result<(), NotBlank> {
    let path = best_path(device, state);
    match holystone_erase::in_use(path) {
        Ok(None) => judge(path, holystone_erase::has_clean_ends(path, &state.id)),
        Ok(Some(usage)) => Err(NotBlank::InUse(usage.to_string())),
        Err(error) => Err(NotBlank::Unknown(error.to_string())),
    }
}

/// Reads every byte.
pub fn check(
    device: &ListedDevice,
    state: &DeviceState,
    control: &Control,
) -> Result<(), NotBlank> {
    glance(device, state)?;
    let path = best_path(device, state);
    judge(path, holystone_erase::is_clean(path, Some(&state.id), control))
}

/// An admin may copy it into a command long after the kernel's name has passed on.
fn best_path<'a>(device: &'a ListedDevice, state: &'a DeviceState) -> &'a Path {
    Path::new(state.stable_link.as_ref().unwrap_or(&device.path))
}

fn judge(path: &Path, is_clean: holystone_erase::Result<bool>) -> Result<(), NotBlank> {
    let is_clean = is_clean.map_err(|error| NotBlank::Unknown(error.to_string()))?;
    if is_clean { Ok(()) } else { Err(NotBlank::Data(path.display().to_string())) }
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    /// It has not been checked, or the answer is out of date.
    None,
    Pending,
    Blank,
    Not(NotBlank),
}

/// By the devices' paths.
pub struct Checks {
    known: Mutex<HashMap<String, Check>>,
    bandwidth: Bandwidth,
}

struct Check {
    subject: Subject,
    started: Instant,
    control: Control,
    is_news: bool,
    end: Arc<OnceLock<(Result<(), NotBlank>, Instant)>>,
}

/// The device as it was before the first byte was read.
#[derive(PartialEq)]
struct Subject {
    id: String,
    size: u64,
    generation: Vec<u64>,
}

impl Subject {
    fn of(device: &ListedDevice, state: &DeviceState) -> Self {
        Self { id: state.id.clone(), size: device.size, generation: state.generation.clone() }
    }
}

impl Check {
    fn answer(&self, subject: &Subject, now: Instant) -> Answer {
        let is_unchanged = self.subject == *subject;
        let Some((result, ended)) = self.end.get() else {
            return if is_unchanged { Answer::Pending } else { Answer::None };
        };
        let rest = ended.duration_since(self.started).saturating_mul(REST_PER_READ);
        let is_within = |time: Duration| now.duration_since(*ended) < time.max(rest);
        let holds = match result {
            // Another machine's writes are not counted.
            Ok(()) | Err(NotBlank::Data(_)) => is_unchanged && is_within(REREAD_AFTER),
            // Its user's writes are no news.
            Err(_) => self.subject.id == subject.id && is_within(RETRY_AFTER),
        };
        match result {
            _ if !holds => Answer::None,
            Ok(()) => Answer::Blank,
            Err(why) => Answer::Not(why.clone()),
        }
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        self.control.cancel();
    }
}

impl Checks {
    pub fn new(bandwidth: Bandwidth) -> Self {
        Self { known: Mutex::default(), bandwidth }
    }

    pub fn answer(&self, device: &ListedDevice, state: &DeviceState) -> Answer {
        let (mut known, subject) = (self.known.lock(), Subject::of(device, state));
        let check = known.get(&device.path);
        let answer = check.map_or(Answer::None, |check| check.answer(&subject, Instant::now()));
        if answer == Answer::None {
            known.remove(&device.path);
        }
        answer
    }

    /// True once for each check.
    pub fn is_news(&self, device: &ListedDevice) -> bool {
        self.known.lock().get_mut(&device.path).is_some_and(|it| std::mem::take(&mut it.is_news))
    }

    pub fn running(&self) -> usize {
        self.known.lock().values().filter(|check| check.end.get().is_none()).count()
    }

    /// Calls `wake` once there is an answer.
    pub fn start(
        &self,
        device: &ListedDevice,
        state: &DeviceState,
        wake: impl FnOnce() + Send + 'static,
    ) {
        let new = self.new_check(device, state);
        let subject = (device.clone(), state.clone());
        let (control, end) = (new.control.clone(), new.end.clone());
        let started = std::thread::Builder::new().name("blank".into()).spawn(move || {
            let _ = end.set((check(&subject.0, &subject.1, &control), Instant::now()));
            wake();
        });
        if let Err(error) = started {
            let _ = new.end.set((Err(NotBlank::Unknown(error.to_string())), Instant::now()));
        }
        self.known.lock().insert(device.path.clone(), new);
    }

    /// Remembers an answer that was found in another way.
    pub fn refuse(&self, device: &ListedDevice, state: &DeviceState, why: NotBlank) {
        let new = self.new_check(device, state);
        let _ = new.end.set((Err(why), Instant::now()));
        self.known.lock().insert(device.path.clone(), new);
    }

    /// Stops and forgets the checks of all other paths.
    pub fn retain(&self, is_wanted: impl Fn(&str) -> bool) {
        self.known.lock().retain(|path, _| is_wanted(path));
    }

    fn new_check(&self, device: &ListedDevice, state: &DeviceState) -> Check {
        Check {
            subject: Subject::of(device, state),
            started: Instant::now(),
            control: Control::new(self.bandwidth.clone()),
            is_news: true,
            end: Arc::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(id: &str, size: u64, writes: u64) -> Subject {
        Subject { id: id.into(), size, generation: vec![writes] }
    }

    fn check_of_a(result: Option<Result<(), NotBlank>>) -> Check {
        let started = Instant::now();
        let end = result.map_or_else(OnceLock::new, |result| (result, started).into()).into();
        Check {
            subject: subject("a", 8, 0),
            started,
            control: Control::default(),
            is_news: true,
            end,
        }
    }

    #[test]
    fn an_answer_holds_only_for_the_device_as_it_was() {
        let data = || NotBlank::Data("/dev/sdb".into());
        for (result, answer) in [
            (None, Answer::Pending),
            (Some(Ok(())), Answer::Blank),
            (Some(Err(data())), Answer::Not(data())),
        ] {
            let check = check_of_a(result);
            assert_eq!(check.answer(&subject("a", 8, 0), check.started), answer);
            for changed in [subject("b", 8, 0), subject("a", 9, 0), subject("a", 8, 1)] {
                assert_eq!(check.answer(&changed, check.started), Answer::None);
            }
        }
    }

    #[test]
    fn a_busy_device_is_tried_again_after_a_while_and_not_at_each_write() {
        let check = check_of_a(Some(Err(NotBlank::InUse("swap".into()))));
        assert!(matches!(check.answer(&subject("a", 8, 1), check.started), Answer::Not(_)));
        assert_eq!(check.answer(&subject("a", 8, 0), check.started + RETRY_AFTER), Answer::None);
    }
}
