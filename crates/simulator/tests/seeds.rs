//! The product keeps its promises on thousands of seeds, and would not without any one of its guards.

use clap::ValueEnum;
use holystone_simulator::{Count, Guard, Invariant, Run, Sweep, Theme};

const SEEDS: u64 = 2000;

#[test]
fn every_promise_is_kept_while_every_kind_of_work_and_fault_takes_place() {
    let Sweep { tally, failures } = Sweep::run(0..SEEDS, None, |_| true);
    if let Some(failure) = failures.first() {
        panic!("{failure}");
    }
    for count in Count::value_variants() {
        assert!(tally.get(*count) > 0, "no seed has any {count:?}:\n{tally}");
    }
}

#[test]
fn a_seed_is_replayed_exactly() {
    for seed in 0..20 {
        assert_eq!(Run::traced(seed, None), Run::traced(seed, None), "seed {seed}");
    }
}

#[test]
fn each_guard_is_missed() {
    let mut unmissed = Guard::value_variants().to_vec();
    unmissed.retain(|guard| {
        let (expected, theme) = what_it_keeps(*guard);
        let seeds = (0..SEEDS).filter(|seed| Theme::of(*seed) == theme);
        let sweep = Sweep::run(seeds, Some(*guard), |violation| violation.invariant == expected);
        let found: Vec<_> = sweep.failures.iter().map(|it| it.violation.invariant).collect();
        println!("{guard:?}: {found:?} in {} seeds", sweep.tally.get(Count::Seeds));
        !found.contains(&expected)
    });
    assert_eq!(unmissed, []);
}

#[test]
fn a_failure_shows_its_seed_the_last_steps_and_how_to_replay_it() {
    let failure = Sweep::run(0..SEEDS, Some(Guard::UndoPeriod), |_| true).failures.remove(0);
    let (text, seed) = (failure.to_string(), failure.seed);
    assert!(text.starts_with(&format!("seed {seed} breaks KeepsWhatIsRetained")), "{text}");
    assert!(text.ends_with(&format!("--replay {seed} --without undo-period")), "{text}");
    assert!((10..40).contains(&text.lines().count()), "{text}");
    assert_eq!(Run::traced(seed, failure.without).violation, Some(failure.violation));
}

/// And the seeds to look in, all of which pass with the guard in place.
fn what_it_keeps(guard: Guard) -> (Invariant, Theme) {
    use Guard::*;
    use Invariant::*;
    match guard {
        DirtyMark | CleanCheck | AdmissionPolicy => (NoLeak, Theme::Mixed),
        RecyclerVerdict => (NoLeak, Theme::RecyclerRaces),
        VolumeVersion | LiveReads | ClaimLookup | AgentWaitsForPods => {
            (KeepsWhatIsInUse, Theme::AgentRaces)
        }
        RecyclerWaitsForPods => (KeepsWhatIsInUse, Theme::RecyclerRaces),
        Identity | RetainPolicy | UndoPeriod | UndoFinalizer | SuspendedPolicy => {
            (KeepsWhatIsRetained, Theme::Mixed)
        }
        Enrolment | Pause => (KeepsWhatIsRetained, Theme::Policies),
        AbandonedMark => (KeepsWhatIsRetained, Theme::Replicas),
        Intent => (RestoresWholeData, Theme::AgentRaces),
        NodeLookup => (KeepsClaims, Theme::Replicas),
        PodLookup => (KeepsClaims, Theme::Mixed),
        VolumeName => (OneVolumePerDisk, Theme::AgentRaces),
        FolderLock => (OneEraserPerDisk, Theme::AgentRaces),
        GracefulDeletion => (OnePodPerOrdinal, Theme::Replicas),
    }
}
