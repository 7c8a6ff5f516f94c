//! kubectl's flags for choosing namespaces.

#[derive(Default, PartialEq, clap::Args)]
pub struct NamespaceArgs {
    /// Look at this namespace only
    #[arg(long, short, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// Look at every namespace, whatever --namespace says
    #[arg(long, short = 'A')]
    all_namespaces: bool,
}

impl NamespaceArgs {
    /// The empty namespace stands for all of them.
    pub fn or<'a>(&'a self, default: &'a str) -> &'a str {
        if self.all_namespaces { "" } else { self.namespace.as_deref().unwrap_or(default) }
    }
}
