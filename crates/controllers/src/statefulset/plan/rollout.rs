//! The rolling update: deletes outdated pods from the top down, within `maxUnavailable`.

use holystone_api::{Object, Write};

use super::history::Revisions;
use super::roster::{Health, Roster};
use super::{Plan, waits};
use crate::statefulset::{Strategy, revision_of};

pub fn advance(roster: &Roster, revisions: &Revisions, plan: &mut Plan) {
    let set = roster.set;
    if set.spec.update_strategy.r#type != Strategy::RollingUpdate {
        return;
    }
    let (limit, partition) = (set.max_unavailable(), set.partition());
    let count = |states: &[Health]| {
        roster.wanted().map(|(_, pod)| i64::from(states.contains(&roster.health(pod)))).sum::<i64>()
    };
    let mut unavailable = set.replicas() - count(&[Health::Available]);
    let mut not_serving = unavailable - count(&[Health::Settling]);
    // Pods with a higher ordinal that are neither replaced nor waited for.
    let mut passed = 0;
    let mut deletions = Vec::new();

    for (ordinal, pod) in roster.wanted().rev() {
        // Even pods that are down anyway go only a few at a time, so that a bad revision cannot reach them all.
        let under_way = roster.ordinals.count_above(ordinal) - passed;
        if ordinal < partition || under_way >= limit {
            break;
        }
        let health = roster.health(pod);
        let affordable = match health {
            Health::Terminating | Health::Ended => continue,
            Health::NotReady => true,
            Health::Settling => not_serving < limit,
            Health::Available => unavailable < limit,
        };
        if revision_of(pod) == revisions.update.name() {
            passed += i64::from(health == Health::Available);
        } else if !affordable {
            passed += 1;
        } else if let Some(wait) = waits::name_too_long(set, ordinal, revisions.update) {
            plan.wait(|| wait);
            break;
        } else {
            unavailable += i64::from(health == Health::Available);
            not_serving += i64::from(health != Health::NotReady);
            deletions.push(Write::delete(pod));
        }
    }
    plan.add_stage(deletions);
}
