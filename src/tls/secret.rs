//! TLS 1.3 between those who share a secret.
//!
//! Everyone derives the same Ed25519 key from the secret, and each end of a connection demands
//! exactly that key of the other. It travels as a raw public key (RFC 7250), with no certificate.
//! It only signs: each connection has fresh keys, so a secret that leaks exposes no past traffic.

use std::{num::NonZeroU32, sync::Arc};

use ring::pbkdf2;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible,
    ServerConfig, SignatureScheme,
    client::{AlwaysResolvesClientRawPublicKeys, danger::HandshakeSignatureValid},
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};

use super::{Pair, hosts::AnyHost, provider};
use crate::config::Secret;

/// Whoever sees the public key can test guesses at the secret, so PBKDF2 makes each guess slow.
/// A server derives the key only once, when it starts.
const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();
/// Servers share nothing but the secret, so the salt is fixed.
const SALT: &[u8] = b"zabra peer.secret";
/// An Ed25519 private key in PKCS #8 is these bytes, and then its seed (RFC 8410).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

impl Pair {
    /// This is slow on purpose, so keep it off the runtime's threads.
    pub fn from_secret(secret: &Secret) -> Pair {
        Pair::from_raw_key(identity(secret))
    }

    fn from_raw_key(identity: CertifiedKey) -> Pair {
        let (identity, ring) = (Arc::new(identity), provider());
        let algorithms = ring.signature_verification_algorithms;
        let clients = Arc::new(OnlyKey { key: identity.cert[0].to_vec().into(), algorithms });
        let mut server = ServerConfig::builder_with_provider(ring.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("ring has TLS 1.3")
            .with_client_cert_verifier(clients.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity.clone())));
        // With no session to resume, every connection proves the secret afresh.
        server.send_tls13_tickets = 0;
        let client = ClientConfig::builder_with_provider(ring)
            .with_protocol_versions(&[&TLS13])
            .expect("ring has TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyHost { clients, roots: None, algorithms }))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(identity)));
        Pair { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() }
    }
}

fn identity(secret: &Secret) -> CertifiedKey {
    let mut seed = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, SALT, secret.expose().as_bytes(), &mut seed);
    let private = PrivatePkcs8KeyDer::from([PKCS8_PREFIX, &seed].concat());
    let key = provider().key_provider.load_private_key(private.into()).expect("any seed makes a key");
    let public = key.public_key().expect("ring gives an Ed25519 key's public half").to_vec();
    CertifiedKey::new(vec![public.into()], key)
}

/// Admits only the holder of one key.
#[derive(Debug)]
struct OnlyKey {
    key: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for OnlyKey {
    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if **shown != *self.key {
            return Err(CertificateError::UnknownIssuer.into());
        }
        Ok(ClientCertVerified::assertion())
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &self.key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn meet(client: &Pair, server: &Pair) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let dialled = client.connector.connect("any".try_into().unwrap(), near);
        tokio::try_join!(dialled, server.acceptor.accept(far)).is_ok()
    }

    #[tokio::test]
    async fn each_end_needs_the_secret_and_the_public_key_is_not_enough() {
        let [right, wrong] = ["right", "wrong"].map(|text| identity(&Secret::new(text)));
        let copier = CertifiedKey::new(right.cert.clone(), wrong.key.clone());
        let ours = Pair::from_raw_key(right);
        assert!(meet(&ours, &Pair::from_secret(&Secret::new("right"))).await);
        for theirs in [wrong, copier].map(Pair::from_raw_key) {
            assert!(!meet(&ours, &theirs).await);
            assert!(!meet(&theirs, &ours).await);
        }
    }

    /// Servers of different releases must derive the same key. OpenSSL computed this one.
    #[test]
    fn the_key_of_a_secret_is_fixed() {
        let expected =
            "302a300506032b65700321007c6c776614ef2537681ef0b204e15871fdd3292b96cd08cdeec0d2a626b780b8";
        assert_eq!(hex::encode(&identity(&Secret::new("right")).cert[0]), expected);
    }
}
