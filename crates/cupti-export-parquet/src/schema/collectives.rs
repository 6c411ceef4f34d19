//! The columns of communicators, of the calls made on them, and of the kernels that run those.

use std::sync::Arc;

use cupti_records::{Collective, CollectiveCall, Communicator};

use super::Visitor;
use super::common::{fields, instant, origin, process};

pub fn communicator(it: &mut Communicator, v: &mut impl Visitor) {
    process(v, &mut it.process);
    v.field("group_name", &mut it.name);
    v.field("group_size", &mut it.size);
    v.field("group_rank", &mut it.rank);
    fields!(v, it => device, parent, split_key);
}

pub fn call(it: &mut CollectiveCall, v: &mut impl Visitor) {
    fields!(v, it => operation);
    instant(v, &mut it.time_ns);
    process(v, &mut it.process);
    // `group` is a keyword of SQL.
    v.field("group_name", &mut it.group);
    fields!(v, it => group_size, group_rank, sequence, bytes, peer, root, reduction, batch);
    origin(v, &mut it.origin);
}

/// Declares the columns of a kernel's collective after `collective` itself, by version.
macro_rules! kernel_columns {
    ($($version:literal: $($name:literal $field:ident),+;)+) => {
        #[inline(always)]
        pub fn collective<V: Visitor>(v: &mut V, collective: &mut Option<Arc<Collective>>) {
            let columns = 1 $(+ usize::from(v.has_version($version)) * [$($name),+].len())+;
            if v.skips_if_null(columns) {
                return;
            }
            let known = collective.as_deref();
            let mut operation = known.map(|it| it.operation.clone());
            v.field("collective", &mut operation);
            $($(let mut $field = known.and_then(|it| it.$field.clone());)+
            if v.has_version($version) {
                $(v.field($name, &mut $field);)+
            })+
            if let Some(operation) = operation.filter(|_| V::READS) {
                let mut it = Collective::new(operation);
                $($(it.$field = $field;)+)+
                *collective = Some(Arc::new(it));
            }
        }
    };
}

kernel_columns! {
    1: "collective_group" group,
       "collective_group_ranks" group_ranks,
       "collective_group_size" group_size,
       "collective_data_type" data_type,
       "collective_input_elements" input_elements,
       "collective_output_elements" output_elements;
    3: "collective_group_rank" group_rank,
       "collective_sequence" sequence,
       "collective_bytes" bytes,
       "collective_peer" peer,
       "collective_root" root,
       "collective_batch" batch;
}
