//! Follows the configuration folder. A broken change keeps the last good configuration.

use std::sync::Arc;
use std::time::Duration;

use crate::agent::Agent;
use crate::config::{Config, ConfigError, Files};
use crate::discovery;

/// A change counts once it has stood this long, so that a file is not read while it is being written.
const SETTLING_TIME: Duration = Duration::from_millis(200);

impl Agent {
    pub async fn keep_reloading(&self, files: Files) {
        let read = || Files::read(&self.settings.config_dir);
        let mut last = Ok(files);
        loop {
            tokio::time::sleep(self.settings.config_sync_period).await;
            let found = read();
            if found == last {
                continue;
            }
            tokio::time::sleep(SETTLING_TIME).await;
            if found == read() {
                last = found;
                if let Err(error) = last.clone().and_then(|files| self.take_configuration(&files)) {
                    self.warn(
                        "ConfigurationRefused",
                        &format!("{error}; the last good configuration stays in force"),
                    );
                }
            }
        }
    }

    fn take_configuration(&self, files: &Files) -> Result<(), ConfigError> {
        let (config, warnings) = Config::parse(files)?;
        warnings.iter().for_each(|warning| self.warn("ConfigurationIgnored", warning));
        self.tasks.bandwidth.set(config.erase_bandwidth);
        *self.config.lock() = Arc::new(config);

        self.node_queue.add(discovery::SCAN);
        self.node_queue.add(discovery::PRUNE);

        Ok(())
    }
}
