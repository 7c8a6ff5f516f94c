//! The requests that a proxy sees, and descriptions of those that a fault applies to.

/// A request that reached the proxy.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Such as `PATCH`.
    pub method: String,
    /// Such as `/api/v1/persistentvolumes/a`.
    pub path: String,
    /// What follows the `?`.
    pub query: String,
    /// The body, as text.
    pub body: String,
    /// The status of the API server's answer or of an injected one; `None` while there is neither.
    pub status: Option<u16>,
}

impl Request {
    /// Whether it can change anything.
    pub fn is_write(&self) -> bool {
        matches!(self.method.as_str(), "POST" | "PUT" | "PATCH" | "DELETE")
    }

    /// Whether it opens a watch.
    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
    }

    /// The plural that its path names, such as `pods`. It is empty for discovery and the like.
    pub fn resource(&self) -> &str {
        let segments: Vec<_> = self.path.split('/').skip(1).collect();
        let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else { return "" };
        match rest {
            ["namespaces", _, "status" | "finalize"] => "namespaces",
            ["namespaces", _, resource, ..] | [resource, ..] => resource,
            [] => "",
        }
    }
}

/// A description of requests. Each method narrows it.
#[derive(Clone)]
#[must_use]
pub struct Match(std::sync::Arc<dyn Fn(&Request) -> bool + Send + Sync>);

impl Match {
    /// Every request.
    pub fn any() -> Self {
        Self(std::sync::Arc::new(|_| true))
    }

    /// Every write, those of events and leases included.
    pub fn writes() -> Self {
        Self::any().when(Request::is_write)
    }

    /// Every watch.
    pub fn watches() -> Self {
        Self::any().when(Request::is_watch)
    }

    /// Only those with this method, such as `DELETE`.
    pub fn method(self, method: &str) -> Self {
        self.with_text(method, |request, method| request.method == method)
    }

    /// Only those for this plural, such as `persistentvolumes`, or for its subresources.
    pub fn resource(self, plural: &str) -> Self {
        self.with_text(plural, |request, plural| request.resource() == plural)
    }

    /// Not those for this plural, such as `events` or `leases`.
    pub fn except_resource(self, plural: &str) -> Self {
        self.with_text(plural, |request, plural| request.resource() != plural)
    }

    /// Only those with `text` in their path.
    pub fn path_contains(self, text: &str) -> Self {
        self.with_text(text, |request, text| request.path.contains(text))
    }

    /// Only those with `text` in their body.
    pub fn body_contains(self, text: &str) -> Self {
        self.with_text(text, |request, text| request.body.contains(text))
    }

    /// Only those for which `condition` holds.
    pub fn when(self, condition: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        Self(std::sync::Arc::new(move |request| self.matches(request) && condition(request)))
    }

    /// Whether `request` is one of those described.
    pub fn matches(&self, request: &Request) -> bool {
        self.0(request)
    }

    fn with_text(self, text: &str, condition: fn(&Request, &str) -> bool) -> Self {
        let text = text.to_owned();
        self.when(move |request| condition(request, &text))
    }
}

#[cfg(test)]
mod tests {
    use super::Request;

    #[test]
    fn the_resource_is_read_from_any_kind_of_path() {
        for (path, resource) in [
            ("/api/v1/persistentvolumes/pods", "persistentvolumes"),
            ("/api/v1/namespaces/a/pods/b/status", "pods"),
            ("/api/v1/namespaces/a", "namespaces"),
            ("/api/v1/namespaces/a/finalize", "namespaces"),
            ("/apis/apps/v1/namespaces/a/statefulsets", "statefulsets"),
            ("/apis/apps/v1", ""),
            ("/version", ""),
        ] {
            assert_eq!(
                Request { path: path.into(), ..Request::default() }.resource(),
                resource,
                "{path}"
            );
        }
    }
}
