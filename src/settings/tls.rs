//! The `tls` of a cache or of Kafka: PEM files, which are read at once.

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use super::document::Document;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsText {
    ca: Option<Spanned<String>>,
    cert: Option<Spanned<String>>,
    key: Option<Spanned<String>>,
}

pub struct Pems {
    pub ca: Option<String>,
    /// A certificate and its key.
    pub identity: Option<(String, String)>,
}

impl Pems {
    pub fn read(section: &Spanned<TlsText>, document: &Document) -> Result<Self> {
        let TlsText { ca, cert, key } = section.get_ref();
        if cert.is_some() != key.is_some() {
            return Err(document.error(section.span(), "`cert` and `key` go together"));
        }
        let read = |path: &Option<_>| path.as_ref().map(|it| document.read(it)).transpose();
        Ok(Self {
            ca: read(ca)?,
            identity: read(cert)?.zip(read(key)?),
        })
    }
}
