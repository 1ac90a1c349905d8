//! Joins the protocol to the state.

mod call;
mod image;

pub use call::*;
pub use image::{Image, StorageTask};
