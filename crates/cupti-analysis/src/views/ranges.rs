//! Ranges and operators, with the GPU time of the work that was launched inside them.

use std::cell::OnceCell;

use cupti_records::{Name, Range, RangeKind, RangeRef, Work};

use crate::groups::{Groups, NameIndexCache, others, ranked};
use crate::range_tree::{Node, RangeTree};
use crate::ranks::nccl;
use crate::rates::{Amounts, Call, Formula, Launched, Peaks};
use crate::table::row;
use crate::units::{Tally, ratio};
use crate::view::{View, Views};

row! {
    /// All the ranges, or all the operators, of one name.
    pub struct RangeRow {
        /// The name. Numbered steps share one, which ends in `N`.
        name: Name => Text "name",
        /// How many there were.
        count: u64 => Count "count",
        /// The time of all GPU work launched inside them.
        total_gpu_ns: i64 => Nanoseconds "GPU total" Main,
        /// That time's part of all GPU work.
        share: f64 => Fraction "share",
        /// The time of the GPU work that no range within them launched.
        own_gpu_ns: i64 => Nanoseconds "GPU own" Minor,
        /// The kernels, copies and sets launched inside them.
        gpu_operations: u64 => Count "GPU ops" Minor,
        /// How long they were open on the host.
        host_ns: i64 => Nanoseconds "host" Minor,
        /// The input shapes, in the `shapes` view.
        shapes: Option<Name> => Text "input shapes",
        /// The floating-point operations of the matmuls, convolutions and attention inside them,
        /// computed from their shapes.
        flops: Option<f64> => Number,
        /// Those operations divided by their GPU time.
        flops_per_second: Option<f64> => FlopsPerSecond "math",
        /// That rate's part of the card's dense peak, for the precision that was used.
        flops_peak_share: Option<f64> => Fraction "math/peak" Main,
        /// The least that the operators inside them had to read and write, by their shapes.
        moved_bytes: Option<f64> => Bytes,
        /// Those bytes divided by their GPU time.
        bytes_per_second: Option<f64> => BytesPerSecond "memory",
        /// That rate's part of the peak of device memory.
        memory_peak_share: Option<f64> => Fraction "memory/peak" Main,
        /// Why a rate is missing, may be too high, or is above the peak.
        note: Option<&'static str> => Text "note",
        /// How many of them never closed, and so last until the end of the trace.
        unclosed: Option<u64> => Count "never closed",
    }
}

impl RangeRow {
    /// Clears the FLOP and byte rates. They are wrong if a selection keeps only some of an
    /// operator's kernels.
    pub(crate) fn forget_rates(&mut self) {
        (self.flops, self.flops_per_second, self.flops_peak_share) = (None, None, None);
        (self.moved_bytes, self.bytes_per_second, self.memory_peak_share) = (None, None, None);
        self.note = None;
    }
}

/// The index of a range's name.
pub(crate) type Label = u32;

/// Where in a program something happens, in the terms that its author would use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    /// The innermost range that is no operator.
    pub range: Option<Label>,
    /// The outermost operator within that.
    pub operator: Option<Label>,
}

#[derive(Debug, Default)]
struct Totals {
    count: u64,
    unclosed: u64,
    host_ns: i64,
    own_ns: i64,
    total_ns: i64,
    operations: u64,
    amounts: Amounts,
    /// The formula for the FLOPs and bytes of the operator with this name, looked up on first use.
    formula: OnceCell<Option<Formula>>,
}

/// The group that a range counts towards.
#[derive(Clone, Copy, Debug)]
struct Member {
    group: u32,
    /// False within another range of the same group, which has counted the time already.
    is_outermost: bool,
}

impl Member {
    #[inline]
    fn open(self, totals: &mut Totals, range: &Range) {
        totals.count += 1;
        totals.unclosed += u64::from(!range.closed);
        if self.is_outermost {
            totals.host_ns.tally(range.span.duration_ns());
        }
    }

    #[inline]
    fn add(self, totals: &mut Totals, duration_ns: i64, is_own: bool) {
        if is_own {
            totals.own_ns.tally(duration_ns);
        }
        if self.is_outermost {
            totals.total_ns.tally(duration_ns);
            totals.operations += 1;
        }
    }
}

#[derive(Debug)]
struct Tag {
    by_name: Member,
    by_shapes: Option<Member>,
    place: Place,
    call: Option<Box<Call>>,
}

/// Replaces the number at the end of a step's name with `N`. It caches the last result, to avoid an
/// allocation for each step.
#[derive(Debug, Default)]
pub(crate) struct StepNames(Name);

impl StepNames {
    pub fn of(&mut self, name: &Name) -> Name {
        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
        if stem.len() == name.len() {
            return name.clone();
        }
        if self.0.strip_suffix('N') != Some(stem) {
            self.0 = format!("{stem}N").into();
        }
        self.0.clone()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Ranges {
    tree: RangeTree<Tag>,
    /// By name, and whether it is an operator's.
    names: Groups<(Name, bool), Totals>,
    /// For ranges, and for operators.
    name_cache: [NameIndexCache; 2],
    shapes: Groups<(Label, Name), Totals>,
    step_names: StepNames,
    all_ns: i64,
    forgotten: u64,
}

impl Ranges {
    /// The views that its rows are for.
    pub const VIEWS: &[View] = &[View::Ranges, View::Operators, View::Shapes];

    /// Counts a range, and gives the label of its name.
    pub fn observe(&mut self, range: &Range, is_step: bool, views: Views) -> Label {
        let by_shapes = views.has(View::Shapes);
        let is_operator = range.kind == RangeKind::Operator;
        let step_name = is_step.then(|| self.step_names.of(&range.name));
        let name = step_name.as_ref().unwrap_or(&range.name);
        let label = self.name_cache[usize::from(is_operator)].index_of(name, || {
            self.names.index_of(&(name.clone(), is_operator), || (others(), is_operator))
        }) as Label;
        let shapes = range.shapes.as_ref().filter(|_| by_shapes).map(|shapes| {
            self.shapes.index_of(&(label, shapes.clone()), || (label, others())) as u32
        });
        if range.kind == RangeKind::Mark {
            self.names[label as usize].count += 1;
        }
        if nccl::is_set_up(range) {
            // NCCL's set-up range did close, but the trace lacks its end. Whatever seems to be
            // inside it belongs to the range around it.
            let totals = &mut self.names[label as usize];
            (totals.count, totals.unclosed) = (totals.count + 1, totals.unclosed + 1);
            self.tree.skip(range);
            return label;
        }
        let has_cost = is_operator && range.shapes.is_some() && views.has_any(Self::VIEWS);
        let call = has_cost.then(|| self.call(range, label)).flatten();
        self.tree.insert(range, range.span.end_ns(), |parent| {
            let around = || parent.into_iter().flat_map(Node::lineage).map(|node| &node.value);
            let is_outermost = around().all(|tag| tag.by_name.group != label);
            let by_name = Member { group: label, is_outermost };
            by_name.open(&mut self.names[label as usize], range);
            let by_shapes = shapes.map(|group| {
                let is_outermost =
                    around().all(|tag| tag.by_shapes.is_none_or(|it| it.group != group));
                let member = Member { group, is_outermost };
                member.open(&mut self.shapes[group as usize], range);
                member
            });
            let outer = parent.map(|node| node.value.place).unwrap_or_default();
            let place = if !range.closed {
                outer
            } else if is_operator {
                Place { operator: outer.operator.or(Some(label)), ..outer }
            } else {
                Place { range: Some(label), operator: None }
            };
            Tag { by_name, by_shapes, place, call }
        });
        label
    }

    fn call(&self, operator: &Range, label: Label) -> Option<Box<Call>> {
        let name = &self.names.key(label as usize).0;
        let formula = self.names[label as usize].formula.get_or_init(|| Formula::of(name));
        Call::of((*formula)?, operator).map(Box::new)
    }

    /// The labels of `range` and of those around it.
    pub fn labels(&self, range: Option<RangeRef>) -> impl Iterator<Item = Label> {
        self.tree.get(range).into_iter().flat_map(Node::lineage).map(|it| it.value.by_name.group)
    }

    /// A label's name, and whether it is an operator's.
    pub fn key(&self, label: Label) -> &(Name, bool) {
        self.names.key(label as usize)
    }

    /// Credits work to the range that launched it and to those around that one.
    #[inline]
    pub fn observe_work(&mut self, work: &Work) {
        let duration_ns = work.span.duration_ns();
        self.all_ns.tally(duration_ns);
        let Some(own) = self.tree.get(work.origin.range) else {
            self.forgotten +=
                u64::from(work.origin.range.is_some_and(|it| !self.tree.is_skipped(it.id)));
            return;
        };
        for (depth, Node { value: tag, .. }) in own.lineage().enumerate() {
            tag.by_name.add(&mut self.names[tag.by_name.group as usize], duration_ns, depth == 0);
            if let Some(member) = tag.by_shapes {
                member.add(&mut self.shapes[member.group as usize], duration_ns, depth == 0);
            }
        }
    }

    /// Adds the FLOPs and bytes of `work` to the operator call that it belongs to, and to the
    /// ranges around that call.
    pub fn observe_cost(&mut self, work: &Work, launched: Launched, peaks: &Peaks) {
        let Some(own) = self.tree.get(work.origin.range) else { return };
        let duration_ns = work.span.duration_ns();
        let uncounted = Amounts::uncounted(launched, duration_ns);
        let owner = Call::owning(launched, own.lineage().map(|node| node.value.call.as_deref()));
        let owner = owner.map(|(depth, call)| (depth, call.observe(launched, duration_ns, peaks)));
        for (depth, Node { value: tag, .. }) in own.lineage().enumerate() {
            let amounts = owner.as_ref().filter(|it| depth >= it.0).map_or(&uncounted, |it| &it.1);
            if tag.by_name.is_outermost {
                self.names[tag.by_name.group as usize].amounts.add(amounts);
            }
            if let Some(member) = tag.by_shapes.filter(|member| member.is_outermost) {
                self.shapes[member.group as usize].amounts.add(amounts);
            }
        }
    }

    pub fn place(&self, range: Option<RangeRef>) -> Place {
        self.tree.get(range).map(|node| node.value.place).unwrap_or_default()
    }

    pub fn path(&self, range: Option<RangeRef>) -> Option<Name> {
        self.tree.get(range).map(Node::path)
    }

    pub fn name(&self, label: Option<Label>) -> Option<Name> {
        label.map(|label| self.names.key(label as usize).0.clone())
    }

    /// The names of the ranges that never closed.
    pub fn unclosed(&self) -> impl Iterator<Item = &Name> {
        self.names.iter().filter(|(_, totals)| totals.unclosed > 0).map(|((name, _), _)| name)
    }

    /// How many operations were launched in a range that was filtered out, or that closed too long
    /// before they ran.
    pub fn forgotten(&self) -> u64 {
        self.forgotten
    }

    pub fn rows(&self, operators: bool) -> Vec<RangeRow> {
        let wanted = self.names.iter().filter(|((_, is_operator), _)| *is_operator == operators);
        self.ranked(wanted.map(|((name, _), totals)| (name, None, totals)))
    }

    pub fn shape_rows(&self) -> Vec<RangeRow> {
        self.ranked(self.shapes.iter().map(|((label, shapes), totals)| {
            (&self.names.key(*label as usize).0, Some(shapes), totals)
        }))
    }

    fn ranked<'a>(
        &self,
        groups: impl Iterator<Item = (&'a Name, Option<&'a Name>, &'a Totals)>,
    ) -> Vec<RangeRow> {
        let rows = groups.map(|(name, shapes, totals)| {
            let (flops, bytes, note) = totals.amounts.rates(totals.total_ns);
            RangeRow {
                name: name.clone(),
                count: totals.count,
                total_gpu_ns: totals.total_ns,
                share: ratio(totals.total_ns, self.all_ns),
                own_gpu_ns: totals.own_ns,
                gpu_operations: totals.operations,
                host_ns: totals.host_ns,
                shapes: shapes.cloned(),
                flops: flops.amount,
                flops_per_second: flops.per_second,
                flops_peak_share: flops.peak_share,
                moved_bytes: bytes.amount,
                bytes_per_second: bytes.per_second,
                memory_peak_share: bytes.peak_share,
                note,
                unclosed: Some(totals.unclosed).filter(|count| *count > 0),
            }
        });
        ranked(rows, |row| (row.total_gpu_ns, row.host_ns))
    }
}
