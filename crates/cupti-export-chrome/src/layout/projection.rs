//! Draws the program's ranges again on the GPU, over the work that they launched.
//!
//! A projection covers an unbroken run of a range's work on one stream. It is complete as soon as
//! other work follows, so nothing waits for the end of the trace, and projections always nest.

use std::sync::Arc;

use cupti_records::{Name, Range, RangeId, RangeKind, RangeRef, Span};

use super::recent::Recent;
use crate::canvas::{Canvas, Track};

const MAX_DEPTH: usize = 64;

/// A range that the program named, with those around it. Operators are left out, as in
/// torch.profiler: they would double the events, and each kernel's arrow leads to its operator.
pub(super) struct Annotation {
    id: RangeId,
    name: Name,
    parent: Option<Arc<Annotation>>,
    depth: usize,
}

/// The innermost annotation at or around each range.
#[derive(Default)]
pub(super) struct Annotations(Recent<RangeId, Arc<Annotation>>);

impl Annotations {
    pub(super) fn observe(&mut self, range: &Range) {
        let parent = self.around(range.parent).cloned();
        let depth = parent.as_ref().map_or(0, |parent| parent.depth + 1);
        let annotation = match range.kind {
            RangeKind::Mark => None,
            RangeKind::Operator => parent,
            _ if depth >= MAX_DEPTH => parent,
            _ => {
                Some(Arc::new(Annotation { id: range.id, name: range.name.clone(), parent, depth }))
            }
        };
        if let Some(annotation) = annotation {
            self.0.insert(range.id, annotation);
        }
    }

    pub(super) fn around(&mut self, range: Option<RangeRef>) -> Option<&Arc<Annotation>> {
        self.0.get_mut(range?.id).map(|annotation| &*annotation)
    }
}

/// The projections that are open on one stream.
pub(super) struct Projections {
    track: Track,
    /// Each with its start, outermost first.
    open: Vec<(Arc<Annotation>, i64)>,
    /// The end of the work so far, which is where every open projection ends for now.
    end_ns: i64,
    /// The last time at which a projection opened or closed. If work overlaps, the next projection
    /// cannot start before this.
    floor_ns: i64,
}

impl Projections {
    pub(super) fn new(track: Track) -> Self {
        Self { track, open: Vec::new(), end_ns: 0, floor_ns: 0 }
    }

    /// Extends the projections over the next piece of work, which was launched inside `annotation`.
    pub(super) fn cover(
        &mut self,
        annotation: Option<&Arc<Annotation>>,
        work: Span,
        canvas: &mut impl Canvas,
    ) {
        self.enter(annotation, work.start_ns(), canvas);
        if annotation.is_some() {
            self.end_ns = self.end_ns.max(work.end_ns()).max(self.floor_ns);
        }
    }

    /// Opens and closes projections until `annotation` is the innermost.
    fn enter(
        &mut self,
        annotation: Option<&Arc<Annotation>>,
        start_ns: i64,
        canvas: &mut impl Canvas,
    ) {
        let Some(annotation) = annotation else { return self.close_from(0, canvas) };
        if self.open.get(annotation.depth).is_some_and(|(open, _)| open.id == annotation.id) {
            return self.close_from(annotation.depth + 1, canvas);
        }
        self.enter(annotation.parent.as_ref(), start_ns, canvas);
        self.floor_ns = self.floor_ns.max(start_ns);
        canvas.open_projection(self.track, &annotation.name, self.floor_ns);
        self.open.push((annotation.clone(), self.floor_ns));
    }

    /// Closes the projections at `depth` and deeper.
    pub(super) fn close_from(&mut self, depth: usize, canvas: &mut impl Canvas) {
        for (annotation, start_ns) in self.open.drain(depth..) {
            let span = Span::between(start_ns, self.end_ns);
            canvas.close_projection(self.track, &annotation.name, span);
            self.floor_ns = self.end_ns;
        }
    }
}
