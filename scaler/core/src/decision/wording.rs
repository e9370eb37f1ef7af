//! Decisions in plain words.

use std::fmt::{Display, Formatter, Result};

use super::{AdviceOnly, ColdStart, Decision, Finding, Hold, Reason};
use crate::Pause;

impl Display for Decision {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        match (self.target == self.replicas, &self.advice_only) {
            (true, _) if self.replicas == 1 => write!(out, "Keeping 1 replica")?,
            (true, _) => write!(out, "Keeping {} replicas", self.replicas)?,
            (false, None) => write!(out, "Scaling from {} to {}", self.replicas, self.target)?,
            (false, Some(_)) => write!(out, "Would scale from {} to {}", self.replicas, self.target)?,
        }
        if let Some(hold) = &self.hold {
            write!(out, ": {hold}. Otherwise it would have {}", self.wanted)?;
        }
        write!(out, ": {}", self.reason)?;
        let evidence = &self.evidence;
        if let (Some(planned), Some(capacity)) = (evidence.planned_rate, evidence.capacity_per_pod) {
            if let Some(rate) = evidence.rate {
                write!(out, "; load is {rate:.0}/s this second")?;
            }
            let bound = if evidence.capacity_is_lower_bound { "at least " } else { "" };
            write!(out, "; planning for {planned:.0}/s; a pod can serve {bound}{capacity:.0}/s")?;
        }
        if let Some(advice_only) = &self.advice_only {
            write!(out, ". Advice only: {advice_only}")?;
        }
        self.findings.iter().try_for_each(|finding| write!(out, ". Note: {finding}"))
    }
}

impl Display for Reason {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        match self {
            Self::NoSlo => write!(out, "no SLO is set on it or on anything seen to call it"),
            Self::Learning => write!(out, "too few of its requests have been seen to size it"),
            Self::Load => write!(out, "the fewest cores that keep the SLO"),
            Self::Backlog => write!(out, "extra capacity to work off queued requests"),
            Self::ColdPods => {
                write!(out, "new pods are slow until they are warm, so more pods share the load meanwhile")
            }
            Self::RoomForColdPods => {
                write!(out, "new pods are slow until they are warm, so each pod is given less load")
            }
            Self::MeasuringWarmup => {
                write!(out, "one pod is added once, to measure how slow new pods are before a rollout does")
            }
            Self::PodsDidNotHelp => write!(out, "pods that were added served no more requests"),
            Self::RecentlyNeeded => write!(out, "fewer pods would do now, but have not been enough for long"),
            Self::PodsWarming => {
                write!(out, "fewer pods would do now, but new ones are still starting or warming up")
            }
            Self::LoadCollapsed => {
                write!(out, "its work fell suddenly and may return, so its pods are kept for ten minutes")
            }
            Self::HurtBefore { rate_per_pod } => {
                write!(out, "more than {rate_per_pod:.0}/s a pod has broken the SLO before")
            }
            Self::RoomToGrow => write!(out, "its pods take changes in load by resizing in place"),
            Self::InBand => write!(out, "latency has not left the SLA band"),
            Self::WaitingItsTurn => {
                write!(out, "latency is outside the SLA band, but not through this service")
            }
            Self::Searching { trial } => write!(out, "trial {trial} of the Bayesian search"),
            Self::SteppingDown => write!(out, "trying fewer pods than have carried this load before"),
            Self::Settled => write!(out, "the best count that the search found"),
        }
    }
}

impl Display for ColdStart {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        write!(out, "a new pod is {:.1} times as slow for {}s", self.cost, self.seconds)
    }
}

impl Display for Hold {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        out.write_str(match self {
            Self::CallerFailing { caller } => {
                return write!(out, "its caller {caller} is failing or overloaded, so its load will return");
            }
            Self::IncompleteData => "its data is stale, or does not fill a window yet",
            Self::Overloaded => "it does not shrink while overloaded",
            Self::Failing => "it does not shrink while its requests are failing",
            Self::RollingOut => "it is rolling out",
            Self::BrokenPolicy => "its annotations have an error",
            Self::Drained => "its traffic has moved to another version, and may be rolled back",
            Self::UnseenWork => "its pods are busy with work that the mesh cannot see",
            Self::OpenStreams => "most of its work is open streams",
            Self::ShrinkingInSteps => "it shrinks in bounded steps",
            Self::GrowingInSteps => "more load does not explain so many, so it grows in bounded steps",
            Self::PodsCrash => "its new pods crash",
            Self::NewPodsFail => {
                "its newest pods fail every request, as when a database has no connection left"
            }
            Self::DisruptionBudget => "its PodDisruptionBudget needs more",
            Self::MinReplicas => "it is at min-replicas",
            Self::MaxReplicas => "it is at max-replicas",
            Self::Schedule => "its schedule sets a floor",
            Self::ScaledUpByHand => "a scale-up by hand is a floor for an hour",
            Self::ScaledToZero => "it was scaled to zero by hand",
            Self::CoreBudget => "its namespace is at max-cores",
            Self::Paused { scope: Pause::Shrinking } => "shrinking is paused",
            Self::Paused { scope: Pause::AllChanges } => "all changes are paused",
        })
    }
}

impl Display for AdviceOnly {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        match self {
            Self::RecommendMode => write!(out, "its mode is recommend"),
            Self::Rival { name } => write!(out, "{name} also controls it"),
            Self::Stateful => write!(out, "a stateful workload must opt in itself"),
            Self::NotUnderSlo => write!(out, "it has not been seen serving under an SLO"),
        }
    }
}

impl Display for Finding {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        match self {
            Self::StaleData { reporting, ready } => {
                write!(out, "data is stale: {reporting} of {ready} Ready pods report in full")
            }
            Self::Unschedulable { pods } => write!(out, "no node has room for {pods} of its pods"),
            Self::Crashing { pods } => write!(out, "{pods} of its pods crash or cannot be pulled"),
            Self::Skew { share } => {
                write!(out, "one pod takes {:.0}% of the traffic, so more pods would not help", share * 100.0)
            }
            Self::SlowCallee { callee } => write!(out, "the delay is downstream, in {callee}"),
            Self::UnseenDownstream => {
                write!(out, "more pods do not help, so the delay is downstream, outside the mesh")
            }
            Self::UnattainableSlo { slo, best_seconds } => {
                write!(out, "{slo} cannot be met at any size: the best is about {:.0}ms", best_seconds * 1e3)
            }
            Self::SloGone => {
                write!(out, "no SLO reaches it any more, so it stays at the count that it was given")
            }
            Self::ScaledAboveMax { replicas, max_replicas } => write!(
                out,
                "it was scaled by hand to {replicas}, and goes back to its max-replicas of {max_replicas} an hour after that"
            ),
            Self::LongHold { hold, replicas, wanted, seconds } => {
                let (amount, unit) = if seconds % 60 == 0 { (seconds / 60, "m") } else { (*seconds, "s") };
                write!(
                    out,
                    "it has been held for over {amount}{unit}, at {replicas} where it would have {wanted}: {hold}"
                )
            }
            Self::Size { finding } => finding.fmt(out),
            Self::RivalWriter { name } => {
                write!(out, "{} keeps resetting its replicas", name.as_deref().unwrap_or("another writer"))
            }
        }
    }
}
