//! The tables that set a backlog's contenders beside Debezium. Those that did not run have no row.

use super::debezium;
use crate::report;

pub fn print_rates(title: &str, debezium: &[f64], others: &[(&str, &[f64])]) {
    report::table(title, &["", "Rows a second", "To Debezium"]);
    if !debezium.is_empty() {
        report::row(debezium::NAME, [report::spread(debezium), String::new()]);
    }
    for (name, rates) in others.iter().filter(|(_, rates)| !rates.is_empty()) {
        let ratios = report::quotients(rates, debezium);
        report::row(name, [report::spread(rates), report::ratios(&ratios)]);
    }
}

pub fn print_peaks(debezium_bytes: u64, others: &[(&str, u64)]) {
    report::table("Peak resident memory", &["", "MB"]);
    let peaks = [&[(debezium::NAME, debezium_bytes)], others].concat();
    for (name, bytes) in peaks.into_iter().filter(|(_, bytes)| *bytes > 0) {
        report::row(name, [report::megabytes(bytes)]);
    }
}
