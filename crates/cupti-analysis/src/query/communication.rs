//! A source that marks the kernels which the user names as communication.

use std::sync::Arc;

use cupti_records::{Batch, Collective, Excerpt, Name, Needs, Record, Source, Span, StreamError};

use crate::groups::{Groups, NameIndexCache, others};
use crate::name_test::NameTest;
use crate::ranks::nccl;

#[derive(Debug)]
pub(super) struct WithCommunication<S> {
    source: S,
    test: Option<NameTest>,
    /// The result for each kernel name, so that each name is tested only once.
    marks: Groups<Name, Option<Option<Arc<Collective>>>>,
    name_cache: NameIndexCache,
}

impl<S> WithCommunication<S> {
    pub fn new(source: S, test: Option<NameTest>) -> Self {
        Self { source, test, marks: Groups::default(), name_cache: NameIndexCache::default() }
    }
}

impl<S: Source> Source for WithCommunication<S> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let mut batch = self.source.next_batch()?;
        let Some(test) = &self.test else { return Ok(batch) };
        for record in batch.iter_mut().flat_map(|batch| &mut batch.records) {
            if let Record::Kernel(kernel) = record
                && kernel.collective.is_none()
            {
                let name = &kernel.name;
                let index = self.name_cache.index_of(name, || self.marks.index_of(name, others));
                let is_own = self.marks.key(index) == name;
                let mark = || {
                    (is_own && test.passes(name))
                        .then(|| Collective::new(nccl::operation(name)).into())
                };
                kernel.collective = self.marks[index].get_or_insert_with(mark).clone();
            }
        }
        Ok(batch)
    }

    fn is_ordered(&self) -> bool {
        self.source.is_ordered()
    }

    fn narrow(&mut self, needs: &Needs) {
        self.source.narrow(needs);
    }

    fn event_span(&mut self) -> Result<Option<Span>, StreamError> {
        self.source.event_span()
    }

    fn progress(&self) -> Option<f64> {
        self.source.progress()
    }

    fn excerpt(&self) -> Option<Excerpt> {
        self.source.excerpt()
    }
}
