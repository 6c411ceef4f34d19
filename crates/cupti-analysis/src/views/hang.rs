//! The ranks of a hung job, in groups that are in the same state.

use cupti_records::Name;

use crate::table::row;

row! {
    /// The ranks that have the same role in a hang, at the same line. The ranks that cause the hang
    /// come first.
    pub struct HangRow {
        /// `absent`, `differs`, `stuck` on its GPU, `waits`, or `elsewhere`.
        role: &'static str => Text "role",
        /// Who they are, in words.
        ranks: String => Text "ranks",
        /// How many they are.
        count: u64 => Count,
        /// The lowest of their ranks.
        rank: Option<u32> => Id,
        /// The pid of that lowest rank.
        pid: Option<i64> => Id,
        /// The operation that they issued, or the kernel that their GPU is stuck in.
        operation: Option<Name> => Text "operation",
        /// Its communicator.
        group: Option<Name> => Text,
        /// The operation's sequence number in that communicator.
        sequence: Option<u64> => Id "#",
        /// Its size, as NCCL's call gives it.
        bytes: Option<u64> => Bytes "size",
        /// The longest that one of them waited in it, or stayed at the line.
        waited_ns: Option<i64> => Nanoseconds "for",
        /// The file and line that their threads stayed at, if that is not the call's.
        now: Option<String> => Text "now at",
        /// The library function that those threads were in.
        inside: Option<Name> => Detail "inside",
        /// How their processes ended, if they have.
        ending: Option<String> => Text "ending" Prose,
        ..line "The file of the line that issued the operation, or else that they stayed at."
    }
}
