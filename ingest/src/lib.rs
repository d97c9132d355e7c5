//! Reads MySQL's binlog and publishes row changes.
