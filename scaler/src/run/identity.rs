//! The mesh identity of a report's sender.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use axum::http::HeaderMap;

use super::refusal::Refusal;

const HEADER: &str = "x-forwarded-client-cert";
/// Istio's sidecar delivers inbound traffic from these. No other pod can send from them, and a route
/// through a gateway to this pod's loopback would not, so only here is the header the proxy's own word.
const PROXY_SOURCES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(127, 0, 0, 6)), IpAddr::V6(Ipv6Addr::new(0, 0, 0, 0, 0, 0, 0, 6))];

#[derive(Debug, PartialEq)]
pub struct Identity {
    pub namespace: String,
    pub service_account: String,
}

impl Identity {
    pub fn of(source: IpAddr, headers: &HeaderMap, trust_domains: &[String]) -> Result<Self, Refusal> {
        if !PROXY_SOURCES.contains(&source.to_canonical()) {
            return Err(Refusal::NoProxy);
        }
        Self::from_header(headers, trust_domains).map_err(Refusal::NoIdentity)
    }

    fn from_header(headers: &HeaderMap, trust_domains: &[String]) -> Result<Self, &'static str> {
        let mut values = headers.get_all(HEADER).iter();
        let value = values.next().ok_or("it was not sent over mTLS")?;
        let value = value.to_str().map_err(|_| "its certificate header is not text")?;
        // Envoy appends its element after a comma. Quotes are not honoured here, since a sender could
        // open one to hide that comma.
        if values.next().is_some() || value.contains(',') {
            return Err("it has more than one certificate header");
        }
        let mut uris = value.split(';').filter_map(|field| field.strip_prefix("URI="));
        let (Some(uri), None) = (uris.next(), uris.next()) else {
            return Err("its certificate does not have exactly one URI");
        };
        match uri.split('/').collect::<Vec<_>>()[..] {
            ["spiffe:", "", domain, "ns", namespace, "sa", service_account] => {
                let identity = Self { namespace: namespace.into(), service_account: service_account.into() };
                let is_trusted = trust_domains.iter().any(|trusted| trusted == domain);
                is_trusted.then_some(identity).ok_or("its trust domain is not among --trust-domain")
            }
            _ => Err("its certificate does not name a service account"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{ProptestConfig, prop_assert, proptest};
    use proptest::test_runner::RngSeed;

    use super::*;

    const TRUE: &str =
        "By=spiffe://cluster.local/ns/m/sa/m;Hash=0f;Subject=\"\";URI=spiffe://cluster.local/ns/a/sa/web";

    fn identify(source: &str, values: &[&str]) -> Result<Identity, Refusal> {
        let headers = values.iter().map(|value| (HEADER.parse().unwrap(), value.parse().unwrap())).collect();
        Identity::of(source.parse().unwrap(), &headers, &["cluster.local".into()])
    }

    #[test]
    fn the_header_is_believed_only_from_the_pods_own_proxy() {
        for source in ["127.0.0.6", "::6", "::ffff:127.0.0.6"] {
            assert_eq!(
                identify(source, &[TRUE]),
                Ok(Identity { namespace: "a".into(), service_account: "web".into() })
            );
        }
        for source in ["127.0.0.1", "::1", "10.244.0.7"] {
            assert_eq!(identify(source, &[TRUE]), Err(Refusal::NoProxy));
        }
    }

    #[test]
    fn anything_but_one_trusted_service_account_is_refused() {
        let (foreign, longer) = (TRUE.replace("cluster.local", "other"), format!("{TRUE}/x"));
        let doubled = format!("{TRUE};URI=spiffe://cluster.local/ns/b/sa/web");
        for values in [&[][..], &[TRUE, TRUE], &["Hash=0f"], &[&foreign], &[&longer], &[&doubled]] {
            assert!(matches!(identify("127.0.0.6", values), Err(Refusal::NoIdentity(_))), "{values:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nothing_that_a_sender_puts_first_is_believed(
            forged in r#"(URI=spiffe://cluster\.local/ns/b/sa/web|Subject=|[";,\\ ]){0,6}"#,
        ) {
            let appended = format!("{forged},{TRUE}");
            prop_assert!(identify("127.0.0.6", &[&appended]).is_err());
        }
    }
}
