//! Certificates and tokens for the servers that towtank opens. They are secrets, so none comes from the seed.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tower::BoxError;

use crate::{Error, Result, http::crypto};

/// A server's certificate, and the one-off authority that signed it.
pub(crate) struct Identity {
    pub authority_pem: String,
    pub server_config: ServerConfig,
}

impl Identity {
    pub fn for_hosts(hosts: &[&str]) -> Result<Self> {
        Self::generate(hosts).map_err(|error| Error::cluster(format!("cannot make a certificate: {error}")))
    }

    fn generate(hosts: &[&str]) -> Result<Self, BoxError> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "towtank authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut server = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        server.distinguished_name.push(DnType::CommonName, "towtank");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = server.signed_by(&key, &authority)?;

        let server_config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        Ok(Self { authority_pem: authority.pem(), server_config })
    }
}

pub(crate) fn random_token() -> Result<String> {
    let mut bytes = [0; 24];
    crypto().secure_random.fill(&mut bytes).map_err(|_| Error::cluster("the system gives no random numbers"))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
