//! Runs what touches a disk on a thread of its own, so that a disk that hangs holds up no other.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use holystone_runtime::Error;
use parking_lot::Mutex;

#[derive(Clone)]
pub struct Prober {
    patience: Duration,
    /// Paths on which a thread is still stuck. Asking again would only use up threads.
    hung: Arc<Mutex<HashSet<String>>>,
}

impl Default for Prober {
    fn default() -> Self {
        Self { patience: Duration::from_secs(30), hung: Arc::default() }
    }
}

impl Prober {
    pub async fn run<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let unknown = |cause: &str| Error::Unknown {
            what: format!("the state of {path:?}"),
            cause: cause.to_owned(),
        };
        if !self.hung.lock().contains(path) {
            let mut thread = tokio::task::spawn_blocking(work);
            if let Ok(done) = tokio::time::timeout(self.patience, &mut thread).await {
                return done.map_err(|error| unknown(&error.to_string()));
            }
            let (hung, path) = (self.hung.clone(), path.to_owned());
            hung.lock().insert(path.clone());
            tokio::spawn(async move {
                let _ = thread.await;
                hung.lock().remove(&path);
            });
        }
        Err(unknown("it does not answer"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_hung_path_is_left_alone_until_it_answers() {
        let impatient = Prober { patience: Duration::ZERO, ..Prober::default() };
        let (release, released) = std::sync::mpsc::channel::<()>();
        assert!(impatient.run("/a", move || released.recv()).await.is_err());

        let patient = Prober { patience: Duration::MAX, ..impatient };
        assert!(patient.run("/a", || ()).await.is_err() && patient.run("/b", || ()).await.is_ok());
        drop(release);
        while patient.run("/a", || ()).await.is_err() {
            tokio::task::yield_now().await;
        }
    }
}
