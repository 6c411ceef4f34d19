//! The workspace's build and maintenance commands.

fn main() {}
