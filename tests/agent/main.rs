//! The agent on a real control plane, real loop devices and a real kubelet.

mod backups;
#[path = "../common/mod.rs"]
mod common;
mod crashes;
mod devices;
mod health;
mod identities;
mod jobs;
mod known_disks;
mod mounts;
mod operating;
mod pods;
mod publishing;
mod releasing;
mod rules;
mod selectors;
mod site;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use holystone_lab::{Cluster, Group, NodeOptions, Options, Suite, tests};
use tokio::sync::{Mutex, OwnedMutexGuard};

/// A cluster with real nodes. Only one agent at a time can have a real node's name.
#[derive(Clone)]
pub struct Machines {
    cluster: Cluster,
    pod_node: Arc<Mutex<()>>,
    job_node: Arc<Mutex<()>>,
}

pub const POD_NODE: &str = "node-1";
/// Tainted, and with a hostname label that is not its name.
pub const JOB_NODE: &str = "storage.example.internal";

impl Machines {
    async fn start(cluster: Cluster) -> Result<Self> {
        let storage = NodeOptions::named(JOB_NODE)
            .hostname_label("storage")
            .kubelet_flag("--register-with-taints=storage=only:NoExecute");
        tokio::try_join!(common::install_crds(&cluster), cluster.add_node(storage))?;
        cluster.load_holystone_image(common::binary()).await?;
        Ok(Self { cluster, pod_node: Arc::default(), job_node: Arc::default() })
    }

    pub async fn site(
        &self,
        node: &str,
        fields: &str,
    ) -> Result<(site::Site, OwnedMutexGuard<()>)> {
        let turn = if node == JOB_NODE { &self.job_node } else { &self.pod_node }
            .clone()
            .lock_owned()
            .await;
        Ok((
            site::Site::on(&self.cluster, node, Some(self.cluster.node(node)?), fields, "Delete")
                .await?,
            turn,
        ))
    }
}

impl From<Machines> for Cluster {
    fn from(machines: Machines) -> Self {
        machines.cluster
    }
}

async fn with_crds(cluster: Cluster) -> Result<Cluster> {
    common::install_crds(&cluster).await.map(|()| cluster)
}

fn main() -> ExitCode {
    let folders = Group::with_setup("folders", Options::control_plane(), with_crds);
    let folders = tests!(
        folders.concurrency(6),
        crashes::a_kill_at_any_write_loses_nothing_and_leaks_nothing,
        crashes::a_stale_cache_erases_nothing,
        crashes::a_claim_that_the_agent_never_saw_is_noticed,
        publishing::volumes_are_shaped_as_the_static_provisioners,
        publishing::a_name_that_another_disk_has_gives_a_longer_one,
        publishing::the_static_provisioners_volumes_are_adopted_in_place,
        publishing::a_recreated_node_keeps_its_disks,
        known_disks::a_node_that_rejoins_under_a_new_name_keeps_its_data,
        publishing::unexplained_data_is_quarantined_until_a_person_decides,
        publishing::a_cordoned_disk_is_offered_to_nobody,
        publishing::a_refused_volume_is_reported_and_tried_again,
        publishing::lost_objects_and_labels_are_found_again,
        releasing::a_disk_goes_from_claim_to_clean_and_back_on_offer,
        releasing::a_retained_volume_deleted_by_hand_is_quarantined,
        releasing::a_volume_deleted_before_its_claim_is_erased_first,
        releasing::a_cleared_claim_ref_does_not_offer_old_data,
        releasing::an_undo_period_holds_across_restarts,
        releasing::a_hold_outlasts_its_annotation_and_its_class,
        releasing::a_policy_that_cannot_be_told_stops_destruction,
        releasing::recycling_keeps_the_volume,
        releasing::an_abandoned_volume_waits_for_a_person,
        operating::a_bad_start_names_its_cause,
        operating::readiness_taint_and_metrics,
        operating::a_dry_run_changes_nothing,
        operating::an_idle_agent_writes_nothing_and_reads_only_its_own,
        operating::old_records_are_pruned,
        operating::a_second_agent_waits_for_the_first,
        rules::a_free_volume_follows_its_class_and_the_configuration,
        rules::a_quarantined_disk_is_not_erased_for_a_volume_that_appears,
        rules::a_disk_that_a_hand_made_volume_leads_to_is_left_alone,
        rules::two_installations_share_a_node,
        rules::an_admins_change_to_a_free_root_outlasts_the_next_tenant,
        rules::the_taint_stays_until_the_volumes_exist,
        rules::a_lack_of_descriptors_makes_no_disk_missing,
        rules::an_agent_that_starts_in_an_outage_waits,
    )
    .test_alone(
        "operating::a_pause_stops_a_running_erasure",
        operating::a_pause_stops_a_running_erasure,
    );

    // These disturb the whole cluster, and so take turns.
    let one_by_one = Group::with_setup("one_by_one", Options::control_plane(), with_crds);
    let one_by_one = tests!(
        one_by_one.concurrency(1),
        known_disks::a_rejoined_node_is_also_recognised_under_an_earlier_crd,
        known_disks::a_local_disk_that_cannot_be_read_is_not_taken_for_absent,
        backups::a_restore_is_noticed_by_a_running_agent_and_by_a_new_one,
    );

    let machines =
        Group::with_setup("machines", Options::nodes(1), Machines::start).concurrency(10);
    let machines = tests!(
        machines,
        jobs::a_job_erases_a_device_and_a_filesystem_across_a_restart,
        pods::a_stateful_set_gets_an_empty_disk_each_time,
        jobs::a_failed_job_blocks_the_disk_until_a_retry,
        pods::a_force_deleted_writer_is_waited_for,
        jobs::only_this_releases_job_is_believed,
        pods::an_unknown_kubelet_folder_stops_erasing,
        jobs::a_job_that_succeeds_with_no_report_has_erased_nothing,
        jobs::a_pod_that_outlives_its_job_erases_nothing,
        jobs::with_no_room_for_a_permit_the_agent_erases_the_disk_itself,
        jobs::a_replaced_disk_leaves_its_successors_job_alone,
        jobs::a_job_that_cannot_start_says_why_and_checks_identity_when_it_does,
        mounts::strays_are_explained_once_and_harm_nothing,
        mounts::an_empty_mount_point_is_not_a_wiped_disk,
        mounts::an_unbound_volume_is_withdrawn_and_a_bound_one_warned,
        mounts::the_device_under_an_absent_mount_is_no_new_disk,
        mounts::a_nested_mount_stops_the_erasure,
        mounts::another_filesystem_at_the_path_is_not_the_disk,
        mounts::bind_mounts_of_one_filesystem_get_a_warning,
        mounts::a_full_volume_is_emptied_and_its_root_put_back,
        devices::swapped_links_erase_nothing,
        devices::a_renamed_link_gives_no_second_volume,
        devices::one_disk_gets_one_volume_however_it_is_reached,
        devices::capacity_follows_a_grown_disk,
        devices::a_free_device_that_grew_over_old_data_is_not_offered,
        devices::each_method_does_what_its_record_says,
        devices::a_cleaner_command_runs_as_configured,
        devices::a_killed_agent_resumes_from_its_checkpoint,
        devices::an_undone_release_stops_the_erasure,
        devices::a_reload_does_not_disturb_an_erasure,
        devices::erasures_take_turns,
        known_disks::a_forgotten_disk_that_returns_is_not_trusted,
        selectors::only_a_blank_unused_disk_is_taken,
        selectors::a_write_behind_the_check_is_noticed,
        selectors::a_taken_disk_stays_its_claims,
        identities::a_copied_filesystem_is_a_disk_of_its_own,
        identities::a_disk_that_two_nodes_share_gets_one_volume,
        identities::two_installations_do_not_publish_a_disk_and_its_partition,
        identities::a_link_that_would_mislead_a_pod_is_blocked,
        identities::an_admin_can_say_that_another_disk_is_the_known_one,
        health::a_failing_free_disk_is_withdrawn_until_it_is_mended,
        health::a_failing_bound_disk_warns_its_claim_and_shows_in_status,
    );
    Suite::new().overlapping().group(folders).group(machines).group(one_by_one).run()
}
