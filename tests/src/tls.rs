//! A throw-away certificate authority, and one certificate that it signed.

use std::process::Command;

use tempfile::TempDir;

use crate::install::{install, output_of};
use crate::reaper::scratch;

/// Paths of PEM files. The certificate serves both servers and clients.
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    /// In PKCS #8, not encrypted.
    pub key: String,
    _directory: TempDir,
}

impl Certificates {
    /// For `localhost` and `127.0.0.1`. Each call makes a new authority.
    pub fn generate() -> Self {
        Self::for_names("DNS:localhost,IP:127.0.0.1")
    }

    /// For the subject alternative names given, in OpenSSL's notation.
    pub fn for_names(names: &str) -> Self {
        let directory = scratch("tls");
        // Redis brings an OpenSSL of a known version with it.
        let openssl = install("redis-8.8").join("bin/openssl");
        let issue = |arguments: &str| {
            output_of(
                Command::new(&openssl)
                    .current_dir(&directory)
                    .args("req -x509 -config /dev/null -noenc -days 30 -newkey ec".split(' '))
                    .args(["-pkeyopt", "ec_paramgen_curve:prime256v1"])
                    .args(arguments.split_whitespace()),
            )
        };
        issue(
            "-subj /CN=authority -keyout authority.key -out authority.pem
             -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign",
        );
        issue(&format!(
            "-subj /CN=service -keyout key.pem -out certificate.pem
             -CA authority.pem -CAkey authority.key -addext subjectAltName={names}
             -addext extendedKeyUsage=serverAuth,clientAuth"
        ));
        let path = |name| directory.path().join(name).display().to_string();
        Self {
            authority: path("authority.pem"),
            certificate: path("certificate.pem"),
            key: path("key.pem"),
            _directory: directory,
        }
    }
}
