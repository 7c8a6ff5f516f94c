pub async fn run(_context: &holystone_runtime::Context) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
