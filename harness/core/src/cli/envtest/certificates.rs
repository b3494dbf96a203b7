//! The server's certificate, and its clients'.
//!
//! Upstream: `pkg/authentication/request/x509` in `k8s.io/apiserver`.

use std::{fs, path::Path, sync::Arc};

use rustls::{
    DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};
use tower::BoxError;
use towtank_fakeapi::User;

use crate::{
    error::{Error, Result},
    running::net::crypto,
};

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];
const ORGANIZATION: [u64; 4] = [2, 5, 4, 10];

pub(super) fn read_pem(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|error| Error::input(format!("cannot read {}: {error}", path.display())))
}

pub(super) fn server_config(certificate: &str, key: &str, clients: Option<Arc<Clients>>) -> Result<ServerConfig> {
    let build = || -> Result<_, BoxError> {
        let builder = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let builder = match clients {
            Some(clients) => builder.with_client_cert_verifier(clients),
            None => builder.with_no_client_auth(),
        };
        let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<_, _>>()?;
        Ok(builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?)
    };
    build().map_err(|why| Error::input(format!("cannot use the serving certificate and its key: {why}")))
}

/// The authorities of `--client-ca-file`.
///
/// A handshake only proves that the client holds its certificate's key. `user` then says whether the certificate is
/// trusted, so that a stranger gets a 401 as upstream gives.
#[derive(Debug)]
pub(super) struct Clients(Arc<dyn ClientCertVerifier>);

impl Clients {
    pub fn trusting(pem: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto()).build();
        verifier.map(Self).map_err(|_| Error::input("the file of --client-ca-file holds no certificate"))
    }

    /// The common name is the user, and the organizations are the groups.
    pub fn user(&self, chain: &[CertificateDer<'_>]) -> Option<User> {
        let (leaf, intermediates) = chain.split_first()?;
        self.0.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        let subject = subject(leaf).ok()?;
        let named =
            |wanted: [u64; 4]| subject.iter().filter(move |(id, _)| *id == wanted).map(|(_, text)| text.clone());
        let name = named(COMMON_NAME).next_back().filter(|name| !name.is_empty())?;
        let digest: String =
            <sha2::Sha256 as sha2::Digest>::digest(leaf).iter().map(|byte| format!("{byte:02x}")).collect();
        let extra = [("authentication.kubernetes.io/credential-id".into(), vec![format!("X509SHA256={digest}")])];
        Some(User { name, groups: named(ORGANIZATION).collect(), extra: extra.into(), ..User::default() })
    }
}

/// The attributes of a certificate's subject, each with its object identifier.
fn subject(certificate: &[u8]) -> yasna::ASN1Result<Vec<(Vec<u64>, String)>> {
    let parts = |der: &[u8]| yasna::parse_ber(der, |sequence| sequence.collect_sequence_of(|part| part.read_der()));
    let nth = |der: &[u8], index: usize| {
        parts(der)?.into_iter().nth(index).ok_or(yasna::ASN1Error::new(yasna::ASN1ErrorKind::Eof))
    };
    // After the version, the serial number, the algorithm, the issuer and the dates.
    let subject = nth(&nth(certificate, 0)?, 5)?;
    let mut attributes = Vec::new();
    for set in parts(&subject)? {
        attributes.extend(yasna::parse_ber(&set, |set| {
            set.collect_set_of(|pair| {
                pair.read_sequence(|pair| {
                    let (id, value) = (pair.next().read_oid()?, pair.next().read_tagged_der()?);
                    Ok((id.components().clone(), String::from_utf8_lossy(value.value()).into_owned()))
                })
            })
        })?);
    }
    Ok(attributes)
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        signed: &[u8],
        by: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(signed, by, signature)
    }

    fn verify_tls13_signature(
        &self,
        signed: &[u8],
        by: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(signed, by, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
