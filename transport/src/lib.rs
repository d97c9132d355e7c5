//! The log between readers and workers, on Kafka or on local files.
