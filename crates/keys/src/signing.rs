//! Ed25519 signatures of packages, and which code an install with trusted keys accepts.
//!
//! A signature is of an archive's SHA-256, and for a source also of its build command. What a
//! build gives has no signature, so the install seals it with a key of its own.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use ring::signature::{ED25519, Ed25519KeyPair, UnparsedPublicKey};

use crate::Key;
use fissile_model::annotation::{DEPLOYMENT_SIGNATURE, SOURCE_SIGNATURE};
use fissile_model::provenance::Provenance;
use fissile_model::{Archive, Blueprint, Package, Workload};

/// What comes before the key's 32 bytes in an Ed25519 SubjectPublicKeyInfo.
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "it is not an unencrypted Ed25519 private key in PEM, as `openssl genpkey -algorithm \
         ed25519` writes"
    )]
    PrivateKey,
    #[error("it is not an Ed25519 public key in PEM, as `openssl pkey -pubout` writes")]
    PublicKey,
    #[error("the code has no checksum, so it cannot be signed or checked")]
    NoChecksum,
    #[error("the code is not signed, and this install takes only signed code: give --sign-key")]
    Unsigned,
    #[error(
        "the signature does not hold: the code or its build command was altered, or the key is \
         not one that this install trusts"
    )]
    Altered,
}

fn source_text(digest: &str, command: &str) -> String {
    format!("fissile-source-v1\n{digest}\n{command}")
}

fn deployment_text(digest: &str) -> String {
    format!("fissile-deployment-v1\n{digest}")
}

fn blocks(text: &str, tag: &str) -> Vec<Vec<u8>> {
    let all = pem::parse_many(text).unwrap_or_default().into_iter();
    all.filter(|block| block.tag() == tag).map(pem::Pem::into_contents).collect()
}

pub struct Signer(Ed25519KeyPair);

impl Signer {
    pub fn from_pem(text: &str) -> Result<Self, Error> {
        let der = blocks(text, "PRIVATE KEY").pop().ok_or(Error::PrivateKey)?;
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(&der).map(Self).map_err(|_| Error::PrivateKey)
    }

    pub fn sign_source(&self, package: &mut Package) -> Result<(), Error> {
        let digest = package.spec.source.digest().ok_or(Error::NoChecksum)?;
        let text = source_text(&digest, &package.spec.buildcmd);
        self.note(package, SOURCE_SIGNATURE, &text);
        Ok(())
    }

    pub fn sign_deployment(&self, package: &mut Package) -> Result<(), Error> {
        let digest = package.spec.deployment.digest().ok_or(Error::NoChecksum)?;
        self.note(package, DEPLOYMENT_SIGNATURE, &deployment_text(&digest));
        Ok(())
    }

    fn note(&self, package: &mut Package, key: &str, text: &str) {
        let signature = STANDARD.encode(self.0.sign(text.as_bytes()));
        package.metadata.annotations.insert(key.into(), signature);
    }
}

#[derive(Clone, Debug)]
pub struct PublicKeys(Vec<[u8; 32]>);

impl PublicKeys {
    /// The text may hold several.
    pub fn from_pem(text: &str) -> Result<Self, Error> {
        let key = |der: &Vec<u8>| der.strip_prefix(PUBLIC_PREFIX)?.try_into().ok();
        let keys: Option<Vec<_>> = blocks(text, "PUBLIC KEY").iter().map(key).collect();
        keys.filter(|keys| !keys.is_empty()).map(Self).ok_or(Error::PublicKey)
    }
}

/// Without keys, it accepts all code.
#[derive(Clone)]
pub struct Trust {
    keys: Vec<[u8; 32]>,
    seals: Key,
}

impl Trust {
    pub fn new(keys: &[PublicKeys], token: &str) -> Self {
        let keys = keys.iter().flat_map(|keys| &keys.0).copied().collect();
        Self { keys, seals: Key::derive(token, "builds") }
    }

    pub fn is_enforced(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Says that `output` was built from the package's source and command.
    pub fn seal(&self, package: &Package, output: &str) -> String {
        let digest = package.spec.source.identity();
        self.seals.sign(&sealed_text(&digest, &package.spec.buildcmd, output))
    }

    pub fn may_build(&self, package: &Package) -> Result<(), Error> {
        let signature = package.metadata.annotation(SOURCE_SIGNATURE).unwrap_or_default();
        self.verify(&package.spec.source, signature, |digest| {
            source_text(digest, &package.spec.buildcmd)
        })
    }

    pub fn may_run(&self, blueprint: &Blueprint) -> Result<(), Error> {
        match &blueprint.workload {
            Workload::Code { archive, .. } => self.may_load(archive, &blueprint.provenance),
            Workload::Container(_) => Ok(()),
        }
    }

    pub fn may_load(&self, deployment: &Archive, provenance: &Provenance) -> Result<(), Error> {
        let given = self.verify(deployment, &provenance.signature, deployment_text);
        let Some(source) = provenance.source.as_ref().filter(|_| given.is_err()) else {
            return given;
        };
        let sealed = sealed_text(&source.digest, &source.command, &deployment.identity());
        let built = self.seals.has_signed(&sealed, &source.seal)
            && self.holds(&source_text(&source.digest, &source.command), &source.signature);
        built.then_some(()).ok_or(Error::Altered)
    }

    /// For a package that is being written, whose deployment may be an earlier build's.
    pub fn may_store(&self, package: &Package) -> Result<(), Error> {
        let given = || self.may_load(&package.spec.deployment, &Provenance::of(package));
        match (package.spec.source.is_empty(), package.spec.deployment.is_empty()) {
            (true, true) => Ok(()),
            (true, false) => given(),
            (false, _) => self.may_build(package).or_else(|error| given().map_err(|_| error)),
        }
    }

    fn verify(
        &self,
        archive: &Archive,
        signature: &str,
        text: impl FnOnce(&str) -> String,
    ) -> Result<(), Error> {
        match (self.is_enforced(), signature) {
            (false, _) => Ok(()),
            (true, "") => Err(Error::Unsigned),
            (true, _) => {
                let text = text(&archive.digest().ok_or(Error::NoChecksum)?);
                self.holds(&text, signature).then_some(()).ok_or(Error::Altered)
            }
        }
    }

    fn holds(&self, text: &str, signature: &str) -> bool {
        let signature = STANDARD.decode(signature.trim()).unwrap_or_default();
        let mut keys = self.keys.iter().map(|key| UnparsedPublicKey::new(&ED25519, key));
        keys.any(|key| key.verify(text.as_bytes(), &signature).is_ok())
    }
}

fn sealed_text(source: &str, command: &str, output: &str) -> String {
    format!("{output}\n{}", source_text(source, command))
}

#[cfg(test)]
mod tests {
    use ring::signature::KeyPair;

    use super::*;

    fn pair(seed: u8) -> (Signer, Trust) {
        let signer = Signer(Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap());
        let der = [PUBLIC_PREFIX, signer.0.public_key().as_ref()].concat();
        let public = PublicKeys::from_pem(&pem::Pem::new("PUBLIC KEY", der).to_string()).unwrap();
        (signer, Trust::new(&[public], "token"))
    }

    fn loads(trust: &Trust, package: &Package) -> Result<(), Error> {
        trust.may_load(&package.spec.deployment, &Provenance::of(package))
    }

    #[test]
    fn a_deployment_loads_only_as_it_was_signed_by_a_trusted_key() {
        let ((signer, trust), mut package) = (pair(1), Package::default());
        package.spec.deployment = Archive::inline("code");
        assert_eq!(loads(&Trust::new(&[], "token"), &package), Ok(()));
        assert_eq!(loads(&trust, &package), Err(Error::Unsigned));
        signer.sign_deployment(&mut package).unwrap();
        assert_eq!(loads(&trust, &package), Ok(()));
        assert_eq!(loads(&pair(2).1, &package), Err(Error::Altered));
        package.spec.deployment = Archive::inline("other code");
        assert_eq!(loads(&trust, &package), Err(Error::Altered));
    }

    #[test]
    fn a_signed_source_vouches_for_its_command_and_for_what_the_install_built_from_it() {
        let ((signer, trust), mut package) = (pair(1), Package::default());
        package.spec.source = Archive::inline("source");
        signer.sign_source(&mut package).unwrap();
        assert_eq!(trust.may_build(&package), Ok(()));
        package.spec.deployment = Archive::inline("output");
        assert_eq!(loads(&trust, &package), Err(Error::Altered));
        package.status.build.seal = trust.seal(&package, &package.spec.deployment.identity());
        assert_eq!(loads(&trust, &package), Ok(()));
        let mut swapped = package.clone();
        swapped.spec.deployment = Archive::inline("other output");
        assert_eq!(loads(&trust, &swapped), Err(Error::Altered));
        package.spec.buildcmd = "./other.sh".into();
        assert_eq!(trust.may_build(&package), Err(Error::Altered));
    }
}
