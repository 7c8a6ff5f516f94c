//! The product keeps its promises on thousands of seeds, and would not without any one of its guards.

use clap::ValueEnum;
use holystone_simulator::{Count, Guard, Invariant, Run, Sweep, Theme};

const SEEDS: u64 = 1750;
/// The search for a seed that misses a guard ends at the first, which is far sooner as a rule.
const GUARD_SEEDS: u64 = 60_000;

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
    let mut unmissed = Vec::new();
    for guard in Guard::value_variants() {
        for (expected, theme) in what_it_keeps(*guard) {
            let seeds = (0..GUARD_SEEDS).filter(|seed| Theme::of(*seed) == *theme);
            let sweep = Sweep::run(seeds, Some(*guard), |it| it.invariant == *expected);
            let found: Vec<_> = sweep.failures.iter().map(|it| it.violation.invariant).collect();
            println!("{guard:?}: {found:?} in {} seeds", sweep.tally.get(Count::Seeds));
            unmissed.extend((!found.contains(expected)).then_some((guard, expected)));
        }
    }
    assert_eq!(unmissed, []);
}

#[test]
fn a_failure_shows_its_seed_the_last_steps_and_how_to_replay_it() {
    let is_wanted = |invariant| invariant == Invariant::KeepsWhatIsRetained;
    let sweep = Sweep::run(0..SEEDS, Some(Guard::RetainPolicy), |it| is_wanted(it.invariant));
    let failure = sweep.failures.into_iter().find(|it| is_wanted(it.violation.invariant)).unwrap();
    let (text, seed) = (failure.to_string(), failure.seed);
    assert!(text.starts_with(&format!("seed {seed} breaks KeepsWhatIsRetained")), "{text}");
    assert!(text.ends_with(&format!("--replay {seed} --without retain-policy")), "{text}");
    assert!((10..40).contains(&text.lines().count()), "{text}");
    assert_eq!(Run::traced(seed, failure.without).violation, Some(failure.violation));
}

/// And the seeds to look in.
fn what_it_keeps(guard: Guard) -> &'static [(Invariant, Theme)] {
    use Guard::*;
    use Invariant::*;
    use Theme::*;
    match guard {
        DirtyMark | CleanCheck | RootAttributes => &[(NoLeak, Mixed)],
        GrowthCheck => &[(NoLeak, Hardware)],
        RecyclerVerdict => &[(TrueRecords, RecyclerRaces)],
        JobReport => &[(TrueRecords, AgentRaces)],
        StoppedPods => &[(OneWritableCopy, Moves)],
        LastPass | CopyCheck => &[(NeverNoCopy, Moves)],
        VolumeVersion | LiveReads | ClaimLookup | AgentWaitsForPods => {
            &[(KeepsWhatIsInUse, AgentRaces)]
        }
        RecyclerWaitsForPods => &[(KeepsWhatIsInUse, RecyclerRaces)],
        Identity => &[(KeepsWhatIsRetained, Hardware)],
        RetainPolicy => &[(KeepsWhatIsRetained, Mixed)],
        UndoPeriod | NotedPeriod | UndoFinalizer => &[(KeepsPromises, Promises)],
        LongerPeriod => &[(StopsErasing, Promises)],
        SuspendedPolicy => &[(KeepsPromises, Promises), (SurvivesUninstall, Promises)],
        ProvisionerName => &[(TruePredictions, Promises)],
        Enrolment | Pause | PauseCopy => &[(KeepsWhatIsRetained, Policies)],
        AbandonedMark => &[(KeepsWhatIsRetained, Replicas)],
        Intent => &[(RestoresWholeData, AgentRaces)],
        NodeLookup => &[(KeepsClaims, Replicas)],
        PodLookup => &[(KeepsClaims, Mixed)],
        VolumeName => &[(OneVolumePerDisk, AgentRaces)],
        FolderLock | JobPermit => &[(OneEraserPerDisk, AgentRaces)],
        ZeroedVolume | ZeroedGrowth => &[(NoLeak, Pools)],
        Quarantine | ErasureRecord => &[(RemovesOnlyErased, Pools)],
        KeyLookup => &[(KeepsLockedVolumes, Pools)],
        SwapNote => &[(SwapsTogether, Swaps)],
        SwapHold => &[(KeepsWhatIsSwapped, Swaps)],
        UsedMark => &[(NeverMadeAgain, Pools)],
        FreeSpace => &[(NoOverbooking, Pools)],
        PodsClaims => &[(GrantsTogether, Pools)],
        SpareListing => &[(LeaksNoSpace, Pools)],
        PublishedCapacity => &[(ServesClaims, Pools)],
        GracefulDeletion => &[(OnePodPerOrdinal, Replicas)],
    }
}
