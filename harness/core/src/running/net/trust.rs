//! Which servers a client trusts, decided and worded as Go's crypto/x509 does.

use std::{io, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tower::BoxError;

use super::crypto;

/// Unlike webpki, Go also trusts a certificate that is itself among the roots, whoever signed it.
#[derive(Debug)]
struct Bundle {
    certificates: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

/// Without `pem`, the system's certificates are trusted.
pub(super) fn client_config(pem: &[u8]) -> Result<ClientConfig, BoxError> {
    let certificates = match pem {
        [] => rustls_native_certs::load_native_certs().certs,
        _ => CertificateDer::pem_slice_iter(pem).flatten().collect(),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    let chains =
        WebPkiServerVerifier::builder_with_provider(roots.into(), crypto()).build().map_err(|_| match pem {
            [] => "x509: failed to load system roots and no roots provided",
            _ => "unable to load root certificates: unable to parse bytes as PEM block",
        })?;
    let builder = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    let bundle = Arc::new(Bundle { certificates, chains });
    Ok(builder.dangerous().with_custom_certificate_verifier(bundle).with_no_client_auth())
}

impl ServerCertVerifier for Bundle {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // webpki checks the dates first, so they hold if it finds another fault.
            Err(Error::InvalidCertificate(fault)) if unfit(&fault).is_none() && self.certificates.contains(leaf) => {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

/// A fault that no trust in the certificate makes up for.
fn unfit(fault: &CertificateError) -> Option<&'static str> {
    use CertificateError::*;
    match fault {
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            Some("certificate has expired or is not yet valid")
        }
        InvalidPurpose | InvalidPurposeContext { .. } => Some("certificate specifies an incompatible key usage"),
        _ => None,
    }
}

pub(super) fn handshake_failure(error: &io::Error) -> String {
    let Some(Error::InvalidCertificate(fault)) = error.get_ref().and_then(|cause| cause.downcast_ref()) else {
        return format!("tls: {error}");
    };
    let why = match fault {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "certificate signed by unknown authority".into()
        }
        _ => unfit(fault).map_or_else(|| fault.to_string(), str::to_owned),
    };
    format!("tls: failed to verify certificate: x509: {why}")
}
