//! The texts of the findings about collectives.

use cupti_records::Name;

use super::{FindingText, NAME_WIDTH, describe_line, quoted, time};
use crate::call_tree::Line;
use crate::findings::assess::Assessment;
use crate::findings::locate::{self, LineShare};
use crate::findings::straggler::{Reason, Stragglers};
use crate::findings::{FindingKind, Inputs};
use crate::ranks::{RankIdentity, list_ranks};
use crate::short_name;
use crate::units::{counted, percent};

pub(super) fn communication(it: &Assessment, inputs: &Inputs) -> FindingText {
    let summary = &inputs.summary;
    let waited_ns = summary.wasted[FindingKind::Straggler];
    let exposed_ns = summary.wasted[FindingKind::ExposedCommunication];
    let (all, exposed) = (time(summary.communication_ns - waited_ns), time(exposed_ns));
    let mut text = format!("Of {all} of communication, {exposed} has no compute beside it");
    if waited_ns > exposed_ns / 100 {
        text += &format!(". That leaves out {} of waiting for late ranks", time(waited_ns));
    }
    let advice = if summary.gpus[it.gpu].can_overlap(it.kind) {
        "Start collectives earlier and wait for them later (async_op=True, smaller buckets)."
    } else {
        "There is too little compute to hide it. Communicate less often (accumulate gradients under \
         no_sync) or in a smaller type. The gain is for no communication at all."
    };
    let next_step = format!("{advice} --view collectives lists them.");
    FindingText::new("Communication is not overlapped with compute", text + ".", next_step)
        .at(&locate::innermost(FindingKind::ExposedCommunication, inputs), inputs)
}

fn no_rank_stands_out(inputs: &Inputs) -> FindingText {
    let waited = time(inputs.summary.wasted[FindingKind::Straggler]);
    FindingText::new(
        "Stragglers: ranks take turns to be late",
        format!("They wait {waited} in all for whichever is last, and no rank stands out."),
        "Even out each step's work between the ranks, as by batching inputs of like length. \
         --view stragglers shows how late each is.",
    )
    .at(&locate::innermost(FindingKind::Straggler, inputs), inputs)
}

pub(super) fn straggler(it: &Assessment, stragglers: &Stragglers, inputs: &Inputs) -> FindingText {
    let Some((worst, delay_ns)) = stragglers.ranks.first() else { return FindingText::default() };
    let is_shared = |who: &RankIdentity| {
        stragglers.ranks.iter().filter(|it| it.0.who.rank == who.rank).count() > 1
    };
    let name = worst.who.name(is_shared(&worst.who));
    let leading = Vec::from_iter(stragglers.ranks[..stragglers.leading].iter().map(|it| &it.0.who));
    let headline = match leading[..] {
        [] => return no_rank_stands_out(inputs),
        [_] => format!("Straggler: {name} keeps the others waiting"),
        _ => format!(
            "Stragglers: {} keep the others waiting, {name} most of all",
            list_ranks(&leading)
        ),
    };
    let totals = worst.totals;
    let mut evidence = match totals.own_ns < delay_ns / 2 {
        true => format!(
            "The ranks that it transfers with wait {} longer than it does.",
            time(*delay_ns)
        ),
        false => format!(
            "It is the last to begin {}, up to {} after the first rank and {} in all.",
            counted(totals.times_last, "collective", "collectives"),
            time(totals.max_late_ns),
            time(totals.late_ns),
        ),
    };
    let amount = |time_ns: i64| match it.steps.filter(|steps| *steps > 1) {
        Some(steps) => format!("{} a step", time(time_ns / steps as i64)),
        None => time(time_ns),
    };
    let at = |line: Option<Line>, inside: Option<Name>| {
        let line_share = line.map(|line| LineShare { line, share: 1.0, inside });
        line_share
            .map(|line_share| format!(", at {}", describe_line(&line_share, inputs)))
            .unwrap_or_default()
    };
    let kernel = |name: usize| quoted(&short_name(inputs.kernels.name(name), NAME_WIDTH).into());
    let of_rank = worst.who.rank.map(|rank| format!(" --rank {rank}")).unwrap_or_default();
    let idle_advice = format!(
        "Make that rank's host work shorter, or move it off the step. --view idle{of_rank} shows \
         where it idles."
    );
    let (line, next_step) = match stragglers.reason {
        Some(Reason::Idle(idle_ns, node)) => {
            let line = node.map(|node| inputs.tree.line(node));
            let at = at(line, node.and_then(|node| inputs.tree.inside(node)));
            evidence += &format!(" Its GPU idles {} longer than the others'{at}.", amount(idle_ns));
            (line, idle_advice.as_str())
        }
        Some(Reason::MoreWork(more_ns, name, line)) => {
            let (more, kernel, at) = (amount(more_ns), kernel(name), at(line, None));
            evidence += &format!(" It has more work than the others: {more}, led by {kernel}{at}.");
            (
                line,
                "Spread that work evenly over the ranks. cuscope diff --ranks A,B compares two of them.",
            )
        }
        Some(Reason::Slower(slower_ns, name, line, share)) => {
            evidence += &format!(
                " Its kernels are slower than the others': the same launches take {} longer ({}), led by {}{}.",
                percent(share),
                amount(slower_ns),
                kernel(name),
                at(line, None),
            );
            (
                line,
                "Check that card's clocks, temperature and other users (nvidia-smi -q), or whether its data makes the same launches slower.",
            )
        }
        None => {
            let line_share = locate::innermost(FindingKind::Straggler, inputs).main;
            evidence += " Neither its idle time nor its kernels explain that.";
            let waits = |line_share| {
                format!(
                    " The others wait in the collectives of {}.",
                    describe_line(line_share, inputs)
                )
            };
            evidence.extend(line_share.as_ref().map(waits));
            (
                line_share.map(|line_share| line_share.line),
                "--view collectives lists the late ones, and cuscope diff --ranks A,B compares two ranks.",
            )
        }
    };
    FindingText {
        line,
        rank: worst.who.rank,
        pid: worst.who.pid,
        ..FindingText::new(headline, evidence, next_step)
    }
}
