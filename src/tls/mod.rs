//! TLS for clients and for peers: from key and trust stores, or from a shared secret.

mod client;
mod hosts;
mod secret;
mod store;
mod subject;
mod version1;

use std::{
    fmt, fs,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use client::ClientPem;
pub use hosts::Hosts;
use parking_lot::{Mutex, MutexGuard};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use store::Store;
pub use subject::subject;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::config::{ClientAuth, Password, TlsFiles, read_text};

/// A file that TLS cannot use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {} for TLS: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: String,
}

/// The server end and the client end of TLS, under one identity.
#[derive(Clone)]
pub struct Pair {
    pub acceptor: TlsAcceptor,
    /// It ignores the server name that it is given.
    pub connector: TlsConnector,
}

/// A [`Pair`] that is rebuilt whenever its files change. It is cheap to clone.
///
/// Ask for an acceptor or a connector for each connection. Doing so reads the files, which costs
/// little beside a handshake, and leaves no timer or file watcher to go wrong.
#[derive(Clone)]
pub struct Reloading {
    files: Arc<TlsFiles>,
    latest: Arc<Mutex<Latest>>,
}

struct Latest {
    /// What the files held when last read, usable or not, so that a fault is reported once.
    seen: Result<Contents, Error>,
    /// From the last contents that were usable.
    pair: Pair,
    validity: Range<i64>,
}

#[derive(PartialEq, Eq)]
struct Contents {
    certificate: Store,
    key: Store,
    authorities: Store,
}

impl Reloading {
    pub fn new(files: &TlsFiles) -> Result<Reloading, Error> {
        let contents = Contents::read(files)?;
        let pair = contents.build(files)?;
        let latest = Arc::new(Mutex::new(Latest { validity: contents.validity(), seen: Ok(contents), pair }));
        Ok(Reloading { files: Arc::new(files.clone()), latest })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.latest().pair.acceptor.clone()
    }

    /// It shows our certificate, and checks who signed the server's. It does not check the name that it
    /// is given, so the caller must look for the right one in the server's [`Hosts`].
    pub fn connector(&self) -> TlsConnector {
        self.latest().pair.connector.clone()
    }

    /// When the chain that a new connection would be shown is valid, in seconds since 1970.
    pub fn validity(&self) -> Range<i64> {
        self.latest().validity.clone()
    }

    fn latest(&self) -> MutexGuard<'_, Latest> {
        let mut latest = self.latest.lock();
        let seen = Contents::read(&self.files);
        if seen != latest.seen {
            let build = |contents: &Contents| Ok((contents.build(&self.files)?, contents.validity()));
            match seen.as_ref().map_err(Error::clone).and_then(build) {
                Ok(built) => {
                    tracing::info!("reloaded {}", self.files.certificate.display());
                    (latest.pair, latest.validity) = built;
                }
                Err(error) => tracing::warn!("{error}; the certificates already loaded stay in use"),
            }
            latest.seen = seen;
        }
        latest
    }
}

impl Contents {
    fn read(files: &TlsFiles) -> Result<Contents, Error> {
        let read = |path: &Path, password: &Password| {
            let password = match password {
                Password::Text(text) => text.expose().into(),
                Password::File(file) => {
                    read_text(file).map_err(blame(file))?.trim_end_matches(['\r', '\n']).into()
                }
            };
            Ok(Store { bytes: fs::read(path).map_err(blame(path))?, password })
        };
        let authorities = files.authorities.as_deref().map(|path| read(path, &files.authorities_password));
        Ok(Contents {
            authorities: authorities.transpose()?.unwrap_or_default(),
            certificate: read(&files.certificate, &files.key_password)?,
            key: read(&files.key, &files.key_password)?,
        })
    }

    fn build(&self, files: &TlsFiles) -> Result<Pair, Error> {
        let (identity, ring) = (self.identity(files)?, restricted_provider(files)?);
        let (mut roots, mut authorities) = (RootCertStore::empty(), Vec::new());
        if let Some(path) = &files.authorities {
            authorities = self.authorities.authorities().map_err(blame(path))?;
            authorities.iter().try_for_each(|authority| roots.add(authority.clone())).map_err(blame(path))?;
        }
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), ring.clone());
        let verifier = match files.client_auth {
            ClientAuth::None => Ok(WebPkiClientVerifier::no_client_auth()),
            ClientAuth::Want => verifier.allow_unauthenticated().build(),
            ClientAuth::Need => verifier.build(),
        };
        let standard = verifier.map_err(blame(&files.certificate))?;
        let algorithms = ring.signature_verification_algorithms;
        let clients = Arc::new(version1::Verifier { standard, authorities, algorithms });
        let mut versions = vec![&TLS13, &TLS12];
        versions.retain(|&version| ring.cipher_suites.iter().any(|suite| suite.version() == version));

        let mut server = ServerConfig::builder_with_provider(ring.clone())
            .with_protocol_versions(&versions)
            .expect("each version has a cipher suite")
            .with_client_cert_verifier(clients.clone())
            .with_cert_resolver(identity.clone());
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let mut client = ClientConfig::builder_with_provider(ring)
            .with_protocol_versions(&versions)
            .expect("each version has a cipher suite")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(hosts::AnyHost {
                clients,
                roots: Some(roots),
                algorithms,
            }))
            .with_client_cert_resolver(identity);
        client.alpn_protocols = vec![b"h2".into()];
        Ok(Pair { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    /// A chain is valid only while all of its certificates are.
    fn validity(&self) -> Range<i64> {
        let chain = self.certificate.chain().unwrap_or_default();
        let parsed = chain.iter().flat_map(|it| x509_parser::parse_x509_certificate(it));
        parsed.fold(0..i64::MAX, |all, (_, it)| {
            all.start.max(it.validity.not_before.timestamp())..all.end.min(it.validity.not_after.timestamp())
        })
    }

    /// Our chain and key. rustls would check that they match, but it cannot read X.509 version 1.
    fn identity(&self, files: &TlsFiles) -> Result<Arc<SingleCertAndKey>, Error> {
        let chain = self.certificate.chain().map_err(blame(&files.certificate))?;
        let key = self.key.key().map_err(blame(&files.key))?;
        let (_, own) = x509_parser::parse_x509_certificate(&chain[0]).map_err(blame(&files.certificate))?;
        let key = store::with_public_key(&key, &own.public_key().subject_public_key.data).unwrap_or(key);
        let key = provider().key_provider.load_private_key(key).map_err(|_| {
            blame(&files.key)(
                "its key must be RSA of at least 2,048 bits, ECDSA on P-256 or P-384, or Ed25519",
            )
        })?;
        if key.public_key().is_some_and(|public| *public != *own.public_key().raw) {
            return Err(blame(&files.certificate)("its first certificate is not for the private key"));
        }
        Ok(Arc::new(CertifiedKey::new(chain, key).into()))
    }
}

/// Checks that peers who know this server as `host` would accept its certificate.
pub fn check_own_host(files: &TlsFiles, host: &str) -> Result<(), Error> {
    let chain = Contents::read(files)?.certificate.chain().map_err(blame(&files.certificate))?;
    let named = Hosts::of(&chain);
    if named.include(host) {
        return Ok(());
    }
    Err(blame(&files.certificate)(format!(
        "it is for {named}, not for {host}, the host in this server's server.N line; issue one for that \
         host, correct the line, or set ssl.quorum.hostnameVerification=false on every server"
    )))
}

#[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and is what tonic uses")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The provider with only the cipher suites that `files` allow.
fn restricted_provider(files: &TlsFiles) -> Result<Arc<CryptoProvider>, Error> {
    let mut ring = Arc::unwrap_or_clone(provider());
    ring.cipher_suites.retain(|suite| {
        let name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
        let is_listed = files.cipher_suites.as_ref().is_none_or(|listed| listed.contains(&name));
        is_listed && (files.allow_tls12 || suite.tls13().is_some())
    });
    if ring.cipher_suites.is_empty() {
        let cause = "the file is fine, but its `ciphersuites` setting lists none that zabra has; add TLS_AES_256_GCM_SHA384";
        return Err(blame(&files.certificate)(cause));
    }
    Ok(Arc::new(ring))
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(pem).map(Result::ok).collect();
    found.filter(|found| !found.is_empty()).ok_or("it has no PEM certificate, or a damaged one")
}

/// Turns a cause into an [`Error`] that names the file at `path`.
fn blame<E: fmt::Display>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error { path: path.into(), cause: cause.to_string() }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use tempfile::TempDir;

    use super::*;
    use crate::config::Secret;

    /// Writes a new authority, and a certificate for `localhost` that it signs.
    fn issue(dir: &TempDir, name: &str) -> TlsFiles {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let mut params = CertificateParams::new(["localhost".into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        let (store, trust) = (dir.path().join("store.pem"), dir.path().join("trust.pem"));
        fs::write(&store, key.serialize_pem() + &params.signed_by(&key, &authority).unwrap().pem()).unwrap();
        fs::write(&trust, authority.pem()).unwrap();
        let (certificate, key, authorities) = (store.clone(), store, Some(trust));
        TlsFiles::mutual(certificate, key, authorities)
    }

    /// The subject that the server sees, if the handshake succeeds and its own certificate is for `name`.
    async fn meet(client: &Reloading, server: &Reloading, name: &'static str) -> Option<String> {
        let (near, far) = tokio::io::duplex(1 << 16);
        let dialled = client.connector().connect(name.try_into().unwrap(), near);
        let (dialled, accepted) = tokio::try_join!(dialled, server.acceptor().accept(far)).ok()?;
        Hosts::of(dialled.get_ref().1.peer_certificates()?).include(name).then_some(())?;
        subject(&accepted.get_ref().1.peer_certificates()?[0])
    }

    #[tokio::test]
    async fn both_ends_follow_the_files_and_outlast_bad_ones() {
        let dir = TempDir::new().unwrap();
        let files = issue(&dir, "first");
        let tls = Reloading::new(&files).unwrap();
        assert_eq!(meet(&tls, &tls, "localhost").await.unwrap(), "CN=first");
        issue(&dir, "second");
        assert_eq!(meet(&tls, &tls, "localhost").await.unwrap(), "CN=second");
        fs::write(&files.key, "half a file").unwrap();
        assert_eq!(meet(&tls, &tls, "localhost").await.unwrap(), "CN=second");
        let error = Reloading::new(&files).err().unwrap().to_string();
        assert!(error.contains("store.pem") && error.contains("no PEM certificate"), "{error}");
    }

    #[tokio::test]
    async fn java_stores_are_followed_with_their_passwords() {
        let dir = TempDir::new().unwrap();
        let (store, password_file) = (dir.path().join("store.jks"), dir.path().join("password"));
        let replace = |name: &str, format: usize| {
            let (pem, password) = (issue(&dir, name), format!("{name} secret"));
            let [identity, trusted] = [pem.key, pem.authorities.unwrap()].map(|path| fs::read(path).unwrap());
            fs::write(&store, &store::tests::convert(identity, trusted, &password)[format]).unwrap();
            fs::write(&password_file, format!("\u{feff}{password}\r\n")).unwrap();
        };
        let files = TlsFiles {
            key_password: Password::File(password_file.clone()),
            authorities_password: Password::File(password_file.clone()),
            ..TlsFiles::mutual(store.clone(), store.clone(), Some(store.clone()))
        };
        replace("first", 0);
        let tls = Reloading::new(&files).unwrap();
        for (name, format) in [("pkcs12", 1), ("jks", 0)] {
            replace(name, format);
            assert_eq!(meet(&tls, &tls, "localhost").await.unwrap(), format!("CN={name}"));
            let wrong = TlsFiles { key_password: Password::Text(Secret::new("hunter2")), ..files.clone() };
            let error = Reloading::new(&wrong).err().unwrap().to_string();
            assert!(error.contains("its password is wrong") && !error.contains("hunter2"), "{error}");
        }
    }

    #[tokio::test]
    async fn only_the_listed_cipher_suites_are_used() {
        let dir = TempDir::new().unwrap();
        let files = issue(&dir, "ours");
        let with = |suite: &str| {
            Reloading::new(&TlsFiles { cipher_suites: Some(vec![suite.into()]), ..files.clone() })
        };
        let [new, old] =
            ["TLS_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"].map(|it| with(it).unwrap());
        let any = Reloading::new(&files).unwrap();
        assert!(
            meet(&any, &new, "localhost").await.is_some() && meet(&any, &old, "localhost").await.is_some()
        );
        assert_eq!(meet(&new, &old, "localhost").await, None);
        assert!(with("TLS_RSA_WITH_AES_128_CBC_SHA").is_err());
    }

    #[tokio::test]
    async fn another_authority_or_another_name_is_refused() {
        let (here, there) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let files = issue(&here, "ours");
        let ours = Reloading::new(&files).unwrap();
        let stranger = TlsFiles { authorities: files.authorities, ..issue(&there, "theirs") };
        let stranger = Reloading::new(&stranger).unwrap();
        assert_eq!(meet(&stranger, &ours, "localhost").await, None);
        assert_eq!(meet(&ours, &stranger, "localhost").await, None);
        assert_eq!(meet(&ours, &ours, "elsewhere").await, None);
    }
}
