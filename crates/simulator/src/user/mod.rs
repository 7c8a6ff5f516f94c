//! Tenants and admins, who act at any moment. An action returns `None` if there is nothing to do it to.

mod admin;
mod commands;
mod hardware;
mod moves;
mod pools;
mod questions;
mod sets;
mod swaps;
mod tenants;

use fastrand::Rng;
use holystone_api::Object;

use crate::actor::Actor;
use crate::scenario::Scenario;
use crate::theme::Theme;
use crate::world::World;

type Action = fn(&mut World) -> Option<()>;

/// What a seed's user does, each as often as it is in the list.
pub struct Habits(Vec<(&'static str, Action)>);

macro_rules! actions {
    ($($name:ident: $weight:literal),* $(,)?) => {
        [$((stringify!($name), World::$name as Action, $weight)),*]
    };
}

impl Habits {
    pub fn random(rng: &mut Rng, scenario: &Scenario) -> Self {
        let tenants = actions![arrive: 8, leave: 6];
        let sets = actions![scale: 1, roll_out: 2, lose_or_return_node: 4];
        let optional = actions![
            delete_claim: 1, delete_pod: 1, force_out_pod: 3, strip_finalizers: 1,
            restore: 5, rebind: 2, delete_volume: 2, republish: 3,
            patch_policy: 2, annotate_volume: 2, annotate_class: 2, recreate_class: 1,
            reclaim: 2, decide_on_disk: 3, cordon: 1, pause_or_resume: 1, replace_crd: 1,
            unplug_or_return_disk: 1, swap_disk: 1, resize_disk: 1, reboot: 1, lose_or_return_node: 1,
            upgrade: 1, replace: 2, grow: 1, recreate_set: 1,
        ];
        let pool_tenants = actions![
            claim_space: 8, claim_twice: 3, give_up: 8, resize_claim: 4, change_foreign_volume: 4,
            remove_volume_by_hand: 3, lose_or_return_keys: 3,
        ];
        let movers = actions![start_move: 10, delete_pod: 1];
        let swappers = actions![delete_replica: 4, swap: 8];
        let usual = match (scenario.has_pools(), scenario.has_set) {
            _ if scenario.has_moves() => &movers[..],
            _ if scenario.has_swaps() => &swappers[..],
            (true, _) => &pool_tenants[..],
            (_, true) => &sets[..],
            _ => &tenants[..],
        };
        let pools = actions![
            delete_claim: 2, delete_pod: 2, force_out_pod: 2, strip_finalizers: 2, choose_another_node: 3, restore: 6,
            rebind: 2, delete_volume: 4, patch_policy: 2, set_undo_period: 2, recreate_class: 3, reclaim: 3,
            decide_on_disk: 3, pause_or_resume: 2, reboot: 1,
            lose_or_return_node: 2,
        ];
        let swaps = actions![
            finish_swap: 3, cancel_swap: 1, delete_pod: 1, force_out_pod: 2, delete_claim: 1, delete_volume: 1, reclaim: 2,
            restore: 1, set_undo_period: 1, pause_or_resume: 1, reboot: 1,
        ];
        let races = actions![force_out_pod: 4, rebind: 8, restore: 8];
        let policies = actions![annotate_class: 10, pause_or_resume: 4, replace_crd: 3];
        let promises = actions![set_undo_period: 10, recreate_class: 3, restore: 1, reclaim: 1, upgrade: 1, hold_what_is_being_erased: 20];
        let hardware = actions![
            swap_disk: 2, unplug_or_return_disk: 3, resize_disk: 6, reboot: 1, decide_on_disk: 4, reclaim: 2,
        ];
        let moves = actions![
            cancel_move: 3, force_out_pod: 4, delete_claim: 1, delete_volume: 1, reclaim: 2,
            pause_or_resume: 1, reboot: 2, lose_or_return_node: 2, unplug_or_return_disk: 2,
        ];
        let more = match scenario.theme {
            Theme::AgentRaces | Theme::RecyclerRaces => &races[..],
            Theme::Policies => &policies[..],
            Theme::Promises => &promises[..],
            Theme::Hardware => &hardware[..],
            Theme::Pools => &pools[..],
            Theme::Moves => &moves[..],
            Theme::Swaps => &swaps[..],
            Theme::Mixed | Theme::Replicas => &optional[..],
        };
        let is_fixed = !matches!(
            scenario.theme,
            Theme::Mixed | Theme::Replicas | Theme::Pools | Theme::Moves | Theme::Swaps
        );
        let chosen = usual.iter().chain(more.iter().filter(|_| is_fixed || rng.u8(..5) < 2));
        Self(chosen.flat_map(|(name, action, weight)| vec![(*name, *action); *weight]).collect())
    }
}

impl World {
    pub fn act(&mut self, habits: &Habits) {
        for _ in 0..10 {
            let Some((name, action)) = self.rng.choice(&habits.0) else { return };
            if action(self).is_some() {
                self.reactions = None;
                return self.trace.note(Actor::User, || name.replace('_', " "));
            }
        }
    }

    fn any<T: Object + Clone>(&mut self, is_fit: impl Fn(&T) -> bool) -> Option<T> {
        let fitting: Vec<&T> = self.server.all().filter(|object| is_fit(object)).collect();
        self.rng.choice(fitting).cloned()
    }

    fn send(&mut self, write: holystone_api::Write) -> Option<()> {
        self.submit(write).then_some(())
    }
}
