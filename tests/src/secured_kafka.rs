//! A Kafka broker that demands TLS and a password.

use std::fs;

use crate::kafka::Kafka;
use crate::reaper::scratch;
use crate::tls::Certificates;

impl Kafka {
    /// A private broker with a SASL_SSL listener on `port`, beside its plain one. It knows the
    /// user `app` by the PLAIN password `sesame`, and takes SCRAM-SHA-512 too.
    pub fn start_secured(port: u16, certificates: &Certificates, properties: &[&str]) -> Self {
        let directory = scratch("keystore");
        let keystore = directory.path().join("keystore.pem");
        let parts = [&certificates.key, &certificates.certificate];
        fs::write(
            &keystore,
            parts.map(|part| fs::read(part).unwrap()).concat(),
        )
        .unwrap();
        let security = [
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "ssl.keystore.type=PEM",
            &format!("ssl.keystore.location={}", keystore.display()),
            "ssl.truststore.type=PEM",
            &format!("ssl.truststore.location={}", certificates.authority),
            "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config=\
             org.apache.kafka.common.security.plain.PlainLoginModule required user_app=\"sesame\";",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=\
             org.apache.kafka.common.security.scram.ScramLoginModule required;",
        ];
        Self::start_with(&[("SASL_SSL", port)], &[&security, properties].concat())
    }
}
