//! Lets a loop use wider vectors than every x86-64 processor has.
#![allow(unsafe_code)]

/// Runs `work` as compiled for AVX2, if the processor has that. Only code that is inlined gains.
#[inline]
pub fn widely<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has the feature.
        return unsafe { with_avx2(work) };
    }
    work()
}
