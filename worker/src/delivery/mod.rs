//! Exact keys go to their caches by the [`courier`], a [`window`] of them at a time, and then wait
//! for their [`repeat`].

mod courier;
mod repeat;
mod window;

pub use courier::{Delivery, Parcel};
pub use window::Window;
