#![doc = include_str!("../README.md")]
#![allow(unsafe_code, reason = "this crate changes the tables of the dynamic loader")]

mod elf;
mod listing;
mod redirect;

pub use elf::loaded_libraries;
pub use libc;
pub use listing::for_each_loaded;
pub use redirect::{Hook, find_originals, redirect};
