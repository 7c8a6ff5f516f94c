//! The proxy for an API server, by kubectl's rules.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

use super::Failure;

/// The kubeconfig's `proxy-url` always applies. `HTTPS_PROXY` does not to loopback, nor to what `NO_PROXY` lists.
pub fn choose(
    server: &Uri,
    stated: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, Failure> {
    let read = |name: &str| {
        let mut values = [variable(name), variable(&name.to_lowercase())].into_iter().flatten();
        values.find(|value| !value.is_empty())
    };
    let from_environment = || {
        read("HTTPS_PROXY").filter(|_| !is_exempt(server, &read("NO_PROXY").unwrap_or_default()))
    };
    let stated = stated.filter(|it| !it.is_empty()).map(String::from);
    let Some(proxy) = stated.or_else(from_environment) else { return Ok(None) };
    let proxy = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // It is not quoted, as it may have a password.
    Ok(Some(proxy.parse().map_err(|error| format!("the proxy's address is invalid: {error}"))?))
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    if server.scheme_str() != Some("https")
        || host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    {
        return true;
    }
    // The matcher knows neither `HOST:PORT` nor `*.DOMAIN`.
    let (port, mut entries) = (format!(":{}", server.port_u16().unwrap_or(443)), Vec::new());
    for entry in no_proxy.split(',').map(str::trim) {
        if entry == "*" {
            return true;
        }
        entries.push(entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*'));
    }
    Matcher::builder().all("http://proxy").no(entries.join(",")).build().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    fn proxy(server: &str, stated: Option<&str>, no_proxy: &str) -> String {
        let variable = |name: &str| match name {
            "https_proxy" => Some("squid:3128".to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        let server = format!("https://{server}:6443").parse().unwrap();
        super::choose(&server, stated, variable)
            .unwrap()
            .map(|it| it.to_string())
            .unwrap_or_default()
    }

    #[test]
    fn loopback_and_listed_servers_are_reached_directly() {
        for (server, no_proxy) in [
            ("127.0.0.1", ""),
            ("[::1]", ""),
            ("localhost", ""),
            ("10.1.2.3", "*"),
            ("10.1.2.3", "a, 10.0.0.0/8,"),
            ("10.1.2.3", "10.1.2.3:6443"),
            ("api.example.com", "example.com"),
            ("api.example.com", "<local>,*.example.com"),
        ] {
            assert_eq!(proxy(server, None, no_proxy), "", "{server} {no_proxy}");
        }
        for no_proxy in ["", "ample.com", "api.example.com:443", "10.0.0.0/8"] {
            assert_eq!(
                proxy("api.example.com", None, no_proxy),
                "http://squid:3128/",
                "{no_proxy}"
            );
        }
    }

    #[test]
    fn the_kubeconfigs_proxy_has_no_exceptions() {
        assert_eq!(proxy("127.0.0.1", Some("socks5://jump:1080"), "*"), "socks5://jump:1080/");
    }
}
