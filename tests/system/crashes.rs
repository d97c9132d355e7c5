//! No change is lost when a part of the pipeline is killed under writes.

use unstale_tests::{Victim, recover_from_crash};

use crate::UNSTALE;

#[test]
fn a_killed_reader_loses_nothing() {
    recover_from_crash(UNSTALE.as_ref(), Victim::Reader);
}

#[test]
fn a_killed_worker_loses_nothing() {
    recover_from_crash(UNSTALE.as_ref(), Victim::Worker);
}

#[test]
fn a_killed_broker_loses_nothing() {
    recover_from_crash(UNSTALE.as_ref(), Victim::Broker);
}

#[test]
fn a_killed_standalone_process_loses_nothing() {
    recover_from_crash(UNSTALE.as_ref(), Victim::Standalone);
}
