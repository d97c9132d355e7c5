//! What all the parts of one source's reader share.

use tokio::sync::watch;
use unstale_transport::Log;

use crate::{metrics::SourceMetrics, options::SourceOptions};

pub(crate) struct Context {
    pub options: SourceOptions,
    pub log: Log,
    pub metrics: SourceMetrics,
    pub readiness: watch::Sender<Result<(), String>>,
}

impl Context {
    pub fn source(&self) -> &str {
        &self.options.name
    }

    pub fn set_readiness(&self, readiness: Result<(), String>) {
        self.readiness.send_if_modified(|current| {
            let differs = *current != readiness;
            *current = readiness;
            differs
        });
    }
}
