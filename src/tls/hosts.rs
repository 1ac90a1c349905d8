//! The hosts that a peer's certificate is for.
//!
//! TLS checks only who signed that certificate. Its host is checked afterwards, in the same way at
//! both ends, because the callee learns only then which member the caller claims to be.

use std::{fmt, net::IpAddr, sync::Arc};

use rustls::{
    DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{ParsedCertificate, danger::ClientCertVerifier},
};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use super::version1;

/// The DNS names and IP addresses in a certificate's subjectAltName. If it has none, they are its CN,
/// which is all that ZooKeeper's `keytool` recipe fills in.
#[derive(Clone, Debug, Default)]
pub struct Hosts(Vec<String>);

impl Hosts {
    /// The hosts of the first certificate in `chain`. A malformed one has none.
    pub fn of(chain: &[CertificateDer<'_>]) -> Hosts {
        Hosts(chain.first().and_then(names).unwrap_or_default())
    }

    /// Whether `host`, as a `server.N` line writes it, is one of them. DNS is never asked.
    pub fn include(&self, host: &str) -> bool {
        if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
            return self.0.iter().any(|name| name.parse() == Ok(address));
        }
        let host = host.trim_end_matches('.');
        self.0.iter().any(|name| match name.strip_prefix("*.") {
            Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
            None => name.eq_ignore_ascii_case(host),
        })
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.is_empty() {
            true => f.write_str("no host"),
            false => write!(f, "{}", self.0.join(", ").escape_debug()),
        }
    }
}

fn names(der: &CertificateDer<'_>) -> Option<Vec<String>> {
    let (_, certificate) = parse_x509_certificate(der).ok()?;
    let alternatives = certificate.subject_alternative_name().ok()?;
    let alternatives = alternatives.iter().flat_map(|extension| &extension.value.general_names);
    let mut names: Vec<_> = alternatives.filter_map(host).collect();
    if names.is_empty() {
        let common = certificate.subject().iter_common_name().last()?;
        names.push(common.as_str().ok()?.into());
    }
    Some(names)
}

fn host(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}

/// Verifies a server's certificate or raw key, but not its host.
#[derive(Debug)]
pub(super) struct AnyHost {
    /// Checks the handshake's signatures. It also checks raw keys and version 1 certificates, which
    /// cannot say whether they are for a server or a client.
    pub clients: Arc<dyn ClientCertVerifier>,
    /// The trusted authorities, or `None` if `clients` takes raw keys.
    pub roots: Option<Arc<RootCertStore>>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyHost {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots
            && version1::parse(end_entity).is_none()
        {
            let (parsed, algorithms) = (ParsedCertificate::try_from(end_entity)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms)?;
        } else {
            self.clients.verify_client_cert(end_entity, intermediates, now)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.clients.verify_tls12_signature(message, der, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.clients.verify_tls13_signature(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.clients.supported_verify_schemes()
    }

    fn requires_raw_public_keys(&self) -> bool {
        self.clients.requires_raw_public_keys()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, KeyPair};

    use super::*;

    fn hosts(common: &str, alternatives: &[&str]) -> Hosts {
        let alternatives: Vec<_> = alternatives.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(alternatives).unwrap();
        params.distinguished_name.push(DnType::CommonName, common);
        Hosts::of(&[params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()])
    }

    #[test]
    fn alternative_names_match_as_names_addresses_or_one_wild_label() {
        let hosts = hosts("common", &["zk1", "*.zk.example", "10.0.0.1", "::1", "*.0.0.2"]);
        for host in ["zk1", "ZK1", "zk1.", "a.zk.example", "10.0.0.1", "[::1]", "[0:0::1]"] {
            assert!(hosts.include(host), "{host}");
        }
        for host in ["zk10", "zk1.example", "zk.example", "a.b.zk.example", "10.0.0.2", "common"] {
            assert!(!hosts.include(host), "{host}");
        }
    }

    #[test]
    fn the_common_name_counts_when_there_is_no_other() {
        assert!(hosts("zk1", &[]).include("zk1"));
        assert!(hosts("10.0.0.1", &[]).include("10.0.0.1"));
        assert!(!hosts("zk1", &[]).include("zk2"));
        assert_eq!(Hosts::of(&[vec![0].into()]).to_string(), "no host");
    }
}
