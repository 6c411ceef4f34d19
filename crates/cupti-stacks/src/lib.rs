#![doc = include_str!("../README.md")]
#![allow(unsafe_code, reason = "this crate reads the memory of an interpreter and of call stacks")]
