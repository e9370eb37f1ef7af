//! A throw-away certificate authority.

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use serde_json::{Value, json};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// Both are PEM.
pub struct Credentials {
    pub certificate: String,
    pub key: String,
}

impl Credentials {
    /// As Envoy's `TlsCertificate`.
    pub fn for_envoy(&self) -> Value {
        json!({"certificate_chain": {"inline_string": self.certificate}, "private_key": {"inline_string": self.key}})
    }
}

impl Authority {
    pub fn generate() -> Result<Self> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, "meshscale-testbed");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?))
    }

    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// Envoy's `CertificateValidationContext` for what it issues.
    pub fn trust(&self) -> Value {
        json!({"trusted_ca": {"inline_string": self.certificate()}})
    }

    /// Also names the `kubernetes` Service, through which real pods reach the API server.
    pub fn for_loopback(&self) -> Result<Credentials> {
        self.issue(CertificateParams::new(["127.0.0.1", "10.96.0.1"].map(String::from))?)
    }

    /// A Kubernetes user who may do anything.
    pub fn for_administrator(&self, name: &str) -> Result<Credentials> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.distinguished_name.push(DnType::OrganizationName, "system:masters");
        self.issue(parameters)
    }

    /// A mesh identity, as Istio issues it.
    pub fn for_workload(&self, namespace: &str, service_account: &str) -> Result<Credentials> {
        let identity = format!("spiffe://cluster.local/ns/{namespace}/sa/{service_account}");
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = rcgen::DistinguishedName::new();
        parameters.subject_alt_names = vec![SanType::URI(identity.try_into()?)];
        self.issue(parameters)
    }

    fn issue(&self, parameters: CertificateParams) -> Result<Credentials> {
        let key = KeyPair::generate()?;
        Ok(Credentials { certificate: parameters.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}
