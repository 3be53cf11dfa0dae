//! Keeps other sites' pages out. A browser can reach a loopback listener on their behalf, either
//! openly, or under a name of theirs that they point at this host.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::http::uri::Authority;
use stratalog_tls::Identity;

pub struct Guard {
    pub hosts: Vec<String>,
    pub identity: Option<Identity>,
    /// The listener is on loopback.
    pub is_local: bool,
}

impl Guard {
    /// `is_page` is for the console's page itself, which a link on another site may open.
    pub fn check(&self, headers: &HeaderMap, is_page: bool) -> Result<(), &'static str> {
        let header = |name: &str| Some(headers.get(name)?.to_str().unwrap_or("?"));
        let host = header("host").unwrap_or_default();
        if !self.is_own(host) {
            return Err(
                "this node does not go by the name in the Host header: add it with --http-host",
            );
        }
        let is_same_origin = match (header("sec-fetch-site"), header("origin")) {
            (Some("same-origin"), _) => true,
            (None | Some("none"), None) => true,
            (None, Some(origin)) => (origin.split_once("://"))
                .is_some_and(|(_scheme, origin)| origin.eq_ignore_ascii_case(host)),
            (Some(_), _) => is_page && header("sec-fetch-dest") == Some("document"),
        };
        (is_same_origin.then_some(())).ok_or("requests from other sites are refused")
    }

    /// The port says nothing, since tunnels and containers change it.
    fn is_own(&self, authority: &str) -> bool {
        let parsed = authority.parse::<Authority>().ok();
        let Some(parsed) = parsed.filter(|_| !authority.contains('@')) else {
            return false;
        };
        let host = parsed.host().trim_matches(['[', ']']);
        let is_host = |name: &str| name.trim_matches(['[', ']']).eq_ignore_ascii_case(host);
        // Nobody can point an address elsewhere, as they can a name.
        let is_address = |address: IpAddr| address.is_loopback() || !self.is_local;
        host.parse().is_ok_and(is_address)
            || is_host("localhost")
            || self.hosts.iter().any(|name| is_host(name))
            || (self.identity.as_ref()).is_some_and(|identity| identity.require_name(host).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(is_local: bool) -> Guard {
        Guard {
            hosts: vec!["broker.example".into()],
            identity: None,
            is_local,
        }
    }

    #[test]
    fn only_its_own_names_pass() {
        for host in [
            "localhost",
            "LocalHost:1",
            "127.0.0.1:7421",
            "[::1]:7421",
            "Broker.example",
        ] {
            assert!(guard(true).is_own(host), "{host}");
        }
        for host in [
            "",
            "other.example",
            "localhost.other.example",
            "127.0.0.1.other.example:7421",
            "other.example@localhost",
            "broker.example.other.example",
        ] {
            assert!(
                !guard(true).is_own(host) && !guard(false).is_own(host),
                "{host}"
            );
        }
        assert!(!guard(true).is_own("192.0.2.1") && guard(false).is_own("192.0.2.1"));
    }
}
