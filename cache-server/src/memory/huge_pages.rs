//! Turns well-filled parts of the heap into huge pages, which spare each lookup a walk through the
//! page tables.
//!
//! Asking for huge pages in advance would keep free memory resident. This converts only regions
//! that are all but wholly resident already, and returning memory from one splits it again.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use foldhash::HashSet;

pub const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Each conversion copies its region, and holds up a thread that needs it meanwhile.
const CONVERSIONS_AT_ONCE: usize = 4;
/// How long to trust that a converted region has not been split.
const MEMORY_SPAN: Duration = Duration::from_secs(60);

pub struct HugePages {
    converted: HashSet<usize>,
    since: Instant,
}

impl HugePages {
    /// `None` where the system has no transparent huge pages, or its operator has turned them off.
    pub fn if_enabled() -> Option<Self> {
        let setting =
            std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").ok()?;
        (!setting.contains("[never]")).then(|| Self {
            converted: HashSet::default(),
            since: Instant::now(),
        })
    }

    /// Converts a few of the regions that these addresses lie in.
    pub fn convert(&mut self, addresses: &[usize]) {
        if self.since.elapsed() > MEMORY_SPAN {
            self.converted.clear();
            self.since = Instant::now();
        }
        let mut left = CONVERSIONS_AT_ONCE;
        for region in addresses
            .iter()
            .map(|address| address & !(HUGE_PAGE_BYTES - 1))
        {
            if left > 0 && !self.converted.contains(&region) && collapse_if_resident(region) {
                self.converted.insert(region);
                left -= 1;
            }
        }
    }
}

/// Returns whether it tried. Kernels before 6.1 refuse, which does no harm.
#[cfg(target_os = "linux")]
fn collapse_if_resident(region: usize) -> bool {
    const MADV_COLLAPSE: libc::c_int = 25;
    const SMALLEST_PAGE_BYTES: usize = 4 << 10;
    // The slab of a rare size may never be used to its end.
    const MOST_MISSING_PAGES: usize = 6;
    let start = std::ptr::without_provenance_mut(region);
    // With larger pages the kernel fills only part of this, and the rest reads as not resident.
    let mut pages = [0; HUGE_PAGE_BYTES / SMALLEST_PAGE_BYTES];
    // SAFETY: `pages` has a byte for each page. Neither call reads or changes the region's
    // contents, and both fail cleanly on memory that is not mapped.
    unsafe {
        let is_resident = libc::mincore(start, HUGE_PAGE_BYTES, pages.as_mut_ptr()) == 0
            && pages.iter().filter(|&page| page & 1 == 0).count() <= MOST_MISSING_PAGES;
        if is_resident {
            libc::madvise(start, HUGE_PAGE_BYTES, MADV_COLLAPSE);
        }
        is_resident
    }
}

#[cfg(not(target_os = "linux"))]
fn collapse_if_resident(_: usize) -> bool {
    false
}
