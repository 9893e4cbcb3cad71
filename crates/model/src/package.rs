//! Package: a function's code, inline or by URL.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::resource::custom_resource;
use crate::validate::is_label;
use crate::{BuildRecord, Conditions, Extra, Reference};

/// The largest archive that a package may hold inline.
pub const LITERAL_LIMIT: usize = 256 * 1024;

/// What a package's URL starts with when the archive is in the install's own storage. The host
/// is Fission's name for that service; Fissile never resolves it.
const STORAGE_URL: &str = "http://storagesvc/v1/archive?id=";

custom_resource!(
    /// The code of one or more functions.
    Package(PackageSpec, PackageStatus)
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PackageSpec {
    pub environment: Reference,
    #[serde(skip_serializing_if = "is_unset")]
    pub source: Archive,
    #[serde(skip_serializing_if = "is_unset")]
    pub deployment: Archive,
    #[serde(skip_serializing_if = "is_unset")]
    pub buildcmd: String,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageStatus {
    /// `pending`, `running`, `succeeded`, `failed` or `none`.
    #[serde(skip_serializing_if = "is_unset")]
    pub buildstatus: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub buildlog: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub build: BuildRecord,
    #[serde(skip_serializing_if = "is_unset")]
    pub last_update_timestamp: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub conditions: Conditions,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Archive {
    /// `literal` or `url`. Readers ignore it and take whichever is there.
    #[serde(skip_serializing_if = "is_unset")]
    pub r#type: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub literal: Base64,
    #[serde(skip_serializing_if = "is_unset")]
    pub url: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub checksum: Checksum,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Checksum {
    #[serde(skip_serializing_if = "is_unset")]
    pub r#type: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub sum: String,
}

impl Archive {
    /// What Fission's storage API puts before an id when archives are in a bucket.
    pub const IN_BUCKET: &str = "fissile-archive/";

    pub fn inline(content: impl Into<Bytes>) -> Self {
        Self { r#type: "literal".into(), literal: Base64(content.into()), ..Self::default() }
    }

    pub fn remote(url: &str, sha256: Option<&str>) -> Self {
        let checksum = sha256.map(|sum| Checksum { r#type: "sha256".into(), sum: sum.into() });
        let checksum = checksum.unwrap_or_default();
        Self { r#type: "url".into(), url: url.into(), checksum, ..Self::default() }
    }

    /// An archive in the install's own storage, where its id is its SHA-256.
    pub fn stored(id: &str) -> Self {
        Self::remote(&format!("{STORAGE_URL}{id}"), Some(id))
    }

    /// Fission's own ids say nothing of the content, so such an archive is found by its checksum.
    pub fn storage_id(&self) -> Option<&str> {
        // Fission's CLI writes this for any S3. The archive is still read through the install.
        if let Some((_, path)) = self.url.split_once(".s3.amazonaws.com/") {
            return path.strip_prefix(Self::IN_BUCKET).filter(|_| self.literal.0.is_empty());
        }
        let (host, id) =
            self.url.strip_prefix("http://storagesvc")?.split_once("/v1/archive?id=")?;
        // Fission's CLI adds the install's namespace.
        let host = host.trim_end_matches(".cluster.local").trim_end_matches(".svc");
        let ours = host.is_empty() || host.strip_prefix('.').is_some_and(is_label);
        let id =
            Some(&*self.checksum.sum).filter(|sum| !is_sha256(id) && is_sha256(sum)).unwrap_or(id);
        (ours && self.literal.0.is_empty()).then_some(id)
    }

    pub fn is_empty(&self) -> bool {
        self.literal.0.is_empty() && self.url.is_empty()
    }

    /// The content's SHA-256, if it can be known without a download.
    pub fn digest(&self) -> Option<String> {
        if !self.literal.0.is_empty() {
            return Some(sha256_hex(&self.literal.0));
        }
        let stated = Some(self.checksum.sum.as_str()).filter(|sum| !sum.is_empty());
        stated.or(self.storage_id()).map(str::to_owned)
    }
}

pub fn sha256_hex(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Bytes, which JSON holds as base64.
#[derive(Clone, Default, PartialEq, Eq, ToSchema)]
#[schema(value_type = String, format = Byte)]
pub struct Base64(pub Bytes);

impl fmt::Debug for Base64 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Go skips line breaks, which the `base64` command writes.
        let text = String::deserialize(deserializer)?.replace(['\r', '\n'], "");
        let invalid = |error| serde::de::Error::custom(format!("not valid base64: {error}"));
        Ok(Self(STANDARD.decode(text).map_err(invalid)?.into()))
    }
}
