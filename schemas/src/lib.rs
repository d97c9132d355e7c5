//! Row changes, their wire format, mapping files and key templates.
