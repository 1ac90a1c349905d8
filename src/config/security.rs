//! Secrets, certificates and ways to log in.

use std::{fmt, fs, net::IpAddr, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use subtle::ConstantTimeEq;

use super::{Config, Error, Settings, value::Value};

/// Text that `Debug` does not show.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Secret {
        Secret(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares in constant time.
    pub fn matches(&self, guess: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(guess).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl Value for Secret {
    const EXPECTED: &str = "text";

    fn parse(text: &str) -> Option<Secret> {
        Some(Secret::new(text))
    }
}

/// One side's PEM files, and what it demands of the other side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// Our certificate, then its chain.
    pub certificate: PathBuf,
    /// Our private key. It may be the same file.
    pub key: PathBuf,
    /// The authorities that we trust. `None` only with [`ClientAuth::None`].
    pub authorities: Option<PathBuf>,
    pub client_auth: ClientAuth,
    /// Whether TLS 1.2 is allowed, besides 1.3.
    pub allow_tls12: bool,
}

/// Whether those who connect must show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Want,
    Need,
}

impl Value for ClientAuth {
    const EXPECTED: &str = "need, want or none";

    fn parse(text: &str) -> Option<ClientAuth> {
        match text.to_ascii_lowercase().as_str() {
            "none" => Some(ClientAuth::None),
            "want" => Some(ClientAuth::Want),
            "need" => Some(ClientAuth::Need),
            _ => None,
        }
    }
}

pub(super) fn client_tls(s: &mut Settings, enabled: bool) -> Result<Option<TlsFiles>, Error> {
    let client_auth = s.or("ssl.clientAuth", ClientAuth::Need)?;
    tls_files(s, "ssl", enabled, client_auth)
}

pub(super) fn peer_tls(s: &mut Settings) -> Result<Option<TlsFiles>, Error> {
    let enabled = s.or("sslQuorum", false)?;
    tls_files(s, "ssl.quorum", enabled, ClientAuth::Need)
}

fn tls_files(
    s: &mut Settings,
    prefix: &str,
    enabled: bool,
    client_auth: ClientAuth,
) -> Result<Option<TlsFiles>, Error> {
    let certificate = pem_store(s, &format!("{prefix}.keyStore"));
    let authorities = pem_store(s, &format!("{prefix}.trustStore"));
    let key: Option<PathBuf> = s.take(&format!("{prefix}.keyStore.keyLocation"))?;
    let protocols: Option<Vec<String>> = s.take(&format!("{prefix}.enabledProtocols"))?;
    if !enabled {
        return Ok(None);
    }
    let missing = |store| Error(format!("TLS is on, so {prefix}.{store}.location must name a PEM file"));
    let (certificate, authorities) = (certificate?.ok_or_else(|| missing("keyStore"))?, authorities?);
    if authorities.is_none() && client_auth != ClientAuth::None {
        return Err(missing("trustStore"));
    }
    let allow_tls12 = protocols.is_none_or(|listed| listed.iter().any(|protocol| protocol == "TLSv1.2"));
    let key = key.unwrap_or_else(|| certificate.clone());
    Ok(Some(TlsFiles { certificate, key, authorities, client_auth, allow_tls12 }))
}

/// A store's location. As in ZooKeeper, its extension tells its type unless that is set.
fn pem_store(s: &mut Settings, store: &str) -> Result<Option<PathBuf>, Error> {
    let kind: Option<String> = s.take(&format!("{store}.type"))?;
    let Some(entry) = s.take_entry(&format!("{store}.location")) else { return Ok(None) };
    let path = &entry.value;
    let kind = kind.as_deref().or(path.rsplit('.').next()).unwrap_or_default().to_ascii_uppercase();
    let command = match kind.as_str() {
        "JKS" | "BCFKS" => format!(
            "keytool -importkeystore -srckeystore {path:?} -destkeystore store.p12 -deststoretype PKCS12 \
             && openssl pkcs12 -in store.p12 -nodes -out store.pem"
        ),
        "PKCS12" | "P12" | "PFX" => format!("openssl pkcs12 -in {path:?} -nodes -out store.pem"),
        _ => return Ok(Some(path.into())),
    };
    Err(Error(format!(
        "{entry} is a {kind} store, and zabra reads PEM: run `{command}`, then set \
         {store}.location=store.pem and {store}.type=PEM"
    )))
}

pub(super) fn peer_secret(s: &mut Settings) -> Result<Option<Secret>, Error> {
    match (s.take("peer.secret")?, s.take_entry("peer.secretFile")) {
        (secret, None) => Ok(secret),
        (Some(_), Some(_)) => Err(Error("set peer.secret or peer.secretFile, not both".into())),
        (None, Some(entry)) => match fs::read_to_string(&entry.value) {
            Ok(text) if text.trim().is_empty() => Err(Error(format!("{entry}: {:?} is empty", entry.value))),
            Ok(text) => Ok(Some(Secret::new(text.trim()))),
            Err(error) => Err(Error(format!("{entry}: cannot read {:?}: {error}", entry.value))),
        },
    }
}

/// A peer can write as anyone, so a peer port that other hosts can reach must be protected.
pub(super) fn check_peers(config: &Config) -> Result<(), Error> {
    if config.may_leave_loopback() || config.is_standalone() {
        return Ok(());
    }
    let listen_host = config.peer_listen_address.rsplit_once(':').unwrap_or_default().0;
    let exposure = match config.roster.iter().find(|(_, member)| !is_loopback(&member.host)) {
        Some((id, member)) => format!("server.{id} ({}) is not on loopback", member.host),
        None if !is_loopback(listen_host) => format!("this server listens for peers on {listen_host}"),
        None => return Ok(()),
    };
    Err(Error(format!(
        "{exposure}, and anyone who reaches a peer port could write as anyone: add the same line \
         peer.secret=<output of `openssl rand -hex 32`> on every server (or use sslQuorum=true, or accept \
         the risk with peer.insecure=true)"
    )))
}

/// Whether a member's host is this machine's loopback, whatever DNS may say.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

pub(super) fn super_digest(s: &mut Settings) -> Result<Option<Secret>, Error> {
    // Both keys are taken, so that neither is reported as unknown.
    let entry = s.take_entry("superDigest").or(s.take_entry("DigestAuthenticationProvider.superDigest"));
    let Some(entry) = entry else { return Ok(None) };
    let hash = entry.value.split_once(':').and_then(|(_, hash)| BASE64_STANDARD.decode(hash).ok());
    if hash.is_none_or(|hash| hash.len() != 20) {
        return Err(Error(format!("{entry} must be user:hash, as `zabra digest` prints it")));
    }
    Ok(Some(Secret(entry.value)))
}

/// Whether the `authProvider.N` lines ask for SASL logins, and for X509 logins.
pub(super) fn providers(s: &mut Settings) -> Result<(bool, bool), Error> {
    let (mut sasl, mut x509) = (false, false);
    for (_, entry) in s.take_family("authProvider") {
        match entry.value.strip_prefix("org.apache.zookeeper.server.auth.") {
            Some("SASLAuthenticationProvider") => sasl = true,
            Some("X509AuthenticationProvider") => x509 = true,
            Some("DigestAuthenticationProvider" | "IPAuthenticationProvider") => {}
            _ => return Err(entry.must_be("ZooKeeper's own SASL, X509, Digest or IP provider")),
        }
    }
    Ok((sasl, x509))
}
