//! The StatefulSet controller, which stands in for the stock one.

mod set;
mod template;

pub use set::*;
pub use template::Template;

pub async fn run(_context: &holystone_runtime::Context) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
