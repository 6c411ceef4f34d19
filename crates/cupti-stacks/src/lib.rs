#![doc = include_str!("../README.md")]
#![allow(unsafe_code, reason = "this crate reads the memory of an interpreter and of call stacks")]

#[cfg(feature = "names")]
mod names;
mod native;

#[cfg(feature = "names")]
pub use self::names::Namer;
