//! Turns row changes into cache deletions.
