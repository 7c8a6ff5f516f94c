//! Follows the configuration folder. A broken change keeps the last good configuration.

use std::sync::Arc;
use std::time::Duration;

use super::pools::POOLS;
use super::{Agent, discovery};
use crate::config::{Config, ConfigError, Files};
use crate::host::SCAN;

/// A change counts once it has stood this long, so that a file is not read while it is being written.
const SETTLING_TIME: Duration = Duration::from_millis(200);

pub(super) async fn keep_reloading(agent: &Agent, files: Files) {
    let read = || Files::read(&agent.settings.config_dir);
    let mut last = Ok(files);
    loop {
        tokio::time::sleep(agent.settings.config_sync_period).await;
        let found = read();
        if found == last {
            continue;
        }
        tokio::time::sleep(SETTLING_TIME).await;
        if found == read() {
            last = found;
            if let Err(error) = last.clone().and_then(|files| take_configuration(agent, &files)) {
                agent.warn(
                    "ConfigurationRefused",
                    &format!("{error}; the last good configuration stays in force"),
                );
            }
        }
    }
}

fn take_configuration(agent: &Agent, files: &Files) -> Result<(), ConfigError> {
    let (config, pools, warnings) = Config::parse_with_pools(files)?;
    for warning in &warnings {
        agent.warn("ConfigurationIgnored", warning);
    }
    agent.bandwidth.set(config.erase_bandwidth);
    *agent.config.lock() = Arc::new(config);
    *agent.pools.lock() = Arc::new(pools);

    agent.pool_queue.add(POOLS);
    agent.node_queue.add(SCAN);
    agent.node_queue.add(discovery::PRUNE);

    Ok(())
}
