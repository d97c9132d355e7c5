//! librdkafka's clients block when polled and when closed, so each lives on a thread of its own.

use crate::{Error, Result};

pub(crate) fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> Result<std::thread::Thread> {
    let builder = std::thread::Builder::new().name(name.to_owned());
    match builder.spawn(body) {
        Ok(handle) => Ok(handle.thread().clone()),
        Err(error) => Err(Error::Kafka(format!("cannot start a thread: {error}"))),
    }
}
