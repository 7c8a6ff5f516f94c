//! The release's public structs and enums. None is `non_exhaustive`, so code that names all of its
//! fields or variants must go on compiling. If this file does not, add a new type beside the old.
#![allow(deprecated, unused_variables)]

use holystone_agent as agent;
use holystone_api as api;
use holystone_controllers as controllers;
use holystone_erase as erase;
use holystone_runtime as runtime;

/// Takes each struct apart and builds it again by a full literal.
macro_rules! structs {
    ($($type:ty { $($field:ident),+ })+) => {$(
        const _: () = {
            type Frozen = $type;
            let _: fn(Frozen) -> Frozen = |Frozen { $($field),+ }| Frozen { $($field),+ };
        };
    )+};
}

/// Matches each enum with no wildcard.
macro_rules! enums {
    ($($type:ty { $($variant:ident $(($($tuple:tt)+))? $({$($fields:tt)+})?),+ })+) => {$(
        const _: () = {
            type Frozen = $type;
            let _: fn(Frozen) = |value| match value {
                $(Frozen::$variant $(($($tuple)+))? $({$($fields)+})? => {})+
            };
        };
    )+};
}

structs! {
    api::Event { about, warning, reason, message }
    api::Kind { api_version, name, plural }
    api::Meta {
        name, namespace, uid, resource_version, generation, creation_timestamp, deletion_timestamp,
        deletion_grace_period_seconds, labels, annotations, finalizers, owner_references
    }
    api::OwnerReference { api_version, kind, name, uid, controller, block_owner_deletion }
    api::Plan { writes, events, waiting, wake_at }
    api::Reference { kind, namespace, name, uid }
    api::Wait { reason, message }
    api::Write { target, resource_version, subresource, operation }
    api::crd::Definition { metadata }
    api::disk::Decision { action, claim_uid, reserve_for }
    api::disk::DiskSpec { node, storage_class, path, agent_path, identity, cordoned, decision }
    api::disk::DiskStatus {
        state, contents, since, capacity, size_bytes, persistent_volume, available_since, claim,
        reserved_for, overlaps, damaged, waiting, progress, erasure, root_attributes
    }
    api::disk::Erasure {
        release, claim, ordered, method, started_at, finished_at, destroyed, checkpoint, failure
    }
    api::disk::Failure { message, count, retry_at, reclaim_requests }
    api::disk::Identity { kind, id, weak }
    api::disk::LocalDisk { metadata, spec, status }
    api::disk::Progress { summary, done_bytes, total_bytes, files }
    api::kubernetes::Claim { metadata, spec, status }
    api::kubernetes::ClaimRef { namespace, name, uid }
    api::kubernetes::ClaimResources { requests }
    api::kubernetes::ClaimSource { claim_name }
    api::kubernetes::ClaimSpec {
        access_modes, resources, storage_class_name, volume_mode, volume_name
    }
    api::kubernetes::ClaimStatus { phase, capacity, conditions }
    api::kubernetes::Class {
        metadata, provisioner, reclaim_policy, mount_options, volume_binding_mode,
        allow_volume_expansion
    }
    api::kubernetes::Condition { r#type, status, reason, message, last_transition_time }
    api::kubernetes::ContainerState { waiting, running, terminated }
    api::kubernetes::ContainerStatus { name, restart_count, state }
    api::kubernetes::Node { metadata, spec, status }
    api::kubernetes::NodeAffinity { required }
    api::kubernetes::NodeInfo { kubelet_version }
    api::kubernetes::NodeSelector { node_selector_terms }
    api::kubernetes::NodeSelectorTerm { match_expressions, match_fields }
    api::kubernetes::NodeSpec { unschedulable, taints }
    api::kubernetes::NodeStatus { conditions, node_info }
    api::kubernetes::PathSource { path }
    api::kubernetes::Pod { metadata, spec, status }
    api::kubernetes::PodSpec { node_name, termination_grace_period_seconds, volumes }
    api::kubernetes::PodStatus {
        phase, reason, message, start_time, conditions, init_container_statuses, container_statuses
    }
    api::kubernetes::PodVolume { name, persistent_volume_claim, ephemeral }
    api::kubernetes::Requirement { key, operator, values }
    api::kubernetes::StateDetail { reason, message, exit_code, started_at, finished_at }
    api::kubernetes::Storage { storage }
    api::kubernetes::Volume { metadata, spec, status }
    api::kubernetes::VolumeSpec {
        capacity, access_modes, volume_mode, storage_class_name, reclaim_policy, claim_ref,
        node_affinity, local, host_path, nfs, csi
    }
    api::kubernetes::VolumeStatus { phase, message, last_phase_transition_time }
    api::owner::Ownership { owner, policy, guards_claim }
    api::policy::Policy { opt_in, undo_period, erase_method }
    api::record::ErasureRecord { metadata, spec }
    api::record::RecordSpec {
        outcome, started_at, finished_at, node, disk, identity, path, persistent_volume, volume_uid,
        claim, method, check, data_may_remain, bytes, files, message
    }
    api::record::Retention { max_age, max_count }
    api::recycling::Attempt {
        started_at, start_by, limit_seconds, claim_uid, pod_uid, node, pod_stopped, verdict
    }
    api::recycling::Erasure { identity, method, check, data_may_remain, bytes, files }
    api::recycling::Recycling {
        volume_uid, claim, requests_seen, setbacks, touched, erased, attempt
    }
    api::recycling::Setbacks { failures, refusals, given_up, retry_at, last_error }
    api::release::Release { volume_uid, claim_uid }
    api::release::ReleaseState { release, released_at, erase_started_at, reclaim_requests }
    api::saved::Namespace { metadata }
    api::saved::SavedClaim { uid, namespace_uid, labels, annotations, spec }
    api::saved::SuspendedPolicy { policy, finalizers }
    api::saved::WholeClaim { metadata, spec }
    erase::Cleaner { method, idle_priority }
    erase::Disk { kind, resolved_path, size, identity, footprint }
    erase::Failure { kind, message, destroyed, output }
    erase::Identity { id, strong }
    erase::Progress { done, total, files, files_estimate, destroyed, checkpoint }
    erase::Report {
        identity, action, fallback, check, data_may_remain, bytes, files, resumed, output
    }
    erase::Request {
        identity, method, verification, root_attributes, resume_from, idle_priority, no_offload
    }
    erase::mountinfo::Mount {
        id, parent_id, device, root, mount_point, read_only, filesystem_type, source
    }
    runtime::ClientOptions { max_in_flight, deadline, dry_run, kubeconfig, context }
    runtime::Listing<api::kubernetes::Volume> { objects, unknown }
    runtime::Query { namespace, labels, fields }
    runtime::simulation::Request { kind, method, url, body }
    agent::Config {
        classes, node_labels_for_pv, labels_for_pv, use_node_name_only, set_pv_owner_ref,
        use_alpha_api, use_job_for_cleaning, job_tolerations, job_backoff_limit, min_resync_period,
        remove_taint, taint_key, max_concurrent_erasures, erase_bandwidth, retention
    }
    agent::Settings {
        node_name, namespace, job_image, pod_name, config_dir, kubelet_dir, node_proc,
        discovery_period, config_sync_period
    }
    agent::preflight::Forecast { node, path, volume, outcome, detail }
    agent::preflight::Report { disks, differences }
    agent::simulation::Entry { class, name, host_path, agent_path, identity, size, footprint }
    agent::simulation::Inventory { entries, strays, errors }
    agent::simulation::Sighting { size, root_attributes }
    agent::simulation::Task { erases, progress, rate, stalled, has_reported, ended }
    controllers::growth::ClaimView { claim, class, volume, pod }
    controllers::growth::TemplateView { class, claims, released }
    controllers::growth::View { set, templates, pause }
    controllers::reclaim::Settings { flags, namespace, template }
    controllers::reclaim::Site { nodes, overlapping }
    controllers::reclaim::View {
        settings, volume, class, claim, users, pause, recycler, temporary_claim, recycler_warning,
        site, running, manifest, twin
    }
    controllers::reclaim::claims::View { claim, volume, class, description, unbound }
    controllers::recovery::Census { lost, intact }
    controllers::recovery::Flags {
        max_lost_nodes_percent, retire_abandoned_after, storageclass_names, pvc_deletion_delay,
        stale_pv_discovery_interval, worker_threads, resync, kube_api_endpoint
    }
    controllers::recovery::Located { volume, class, disk, nodes }
    controllers::recovery::PlacedPod { pod, node }
    controllers::recovery::Replacement {
        set_uid, ordinal, started_at, loss, claims, pod_uid, released
    }
    controllers::recovery::Replica { ordinal, pod, claims }
    controllers::recovery::ReplicaClaim { claim, bound }
    controllers::recovery::SetView { set, replicas, census, pause }
    controllers::recovery::VolumeView { located, claim, set, users, census, pause }
    controllers::restore::Candidate { volume, claim, saved, released_at, keep }
    controllers::statefulset::Plan { stages, status, waiting, events, wake_at }
    controllers::statefulset::Revision { metadata, template, revision }
    controllers::statefulset::Task { claims, then }
    controllers::statefulset::View { set, pods, claims, revisions }
    controllers::unstick::View { set, pods, pause }
}

const _: fn(agent::Files) -> agent::Files = |agent::Files(files)| agent::Files(files);

enums! {
    api::Operation { Create(_), CreateVerbatim(_), Patch(_), StrategicPatch(_), Delete(_) }
    api::disk::Contents { Unknown, Clean, Doubted, Offered, Adopted, Used, Unexplained }
    api::disk::DecidedAction { Erase, Adopt }
    api::disk::DiskKind { Device, Mount, Folder }
    api::disk::State {
        Found, Checking, Available, Bound, Released, Held, Retained, Erasing, Quarantined, Cordoned,
        Missing
    }
    api::kubernetes::Phase { Pending, Available, Bound, Released, Failed }
    api::owner::Owner { Agent, Provisioner, Recycler, Remover, Keeper, Nobody }
    api::policy::EraseMethod { Zero, Discard, Shred, Signatures }
    api::policy::Reclaim { Retain, Recycle, Delete }
    api::policy::UndoPeriod { For(_), Forever }
    api::record::Outcome { Erased, Failed, Abandoned, NotErased }
    api::recycling::Verdict {
        Erased(_), Failed { message, lasting, untouched }, Refused(_), Stopped(_)
    }
    api::release::Hold { Over, Until(_), Forever }
    erase::Action { Remove, Zero, ZeroOffloaded, Discard, Shred(_), Signatures, Command }
    erase::Check { Empty, Sampled, Full, Signatures, None }
    erase::Entry { Disk(_), Other(_) }
    erase::Error {
        WrongIdentity { expected, found }, InUse(_), NestedMount(_), SystemFolder { path, system },
        Unsuitable { path, reason }, Cancelled, VerificationFailed(_),
        CommandFailed { status, output }, Io { action, cause }
    }
    erase::ErrorKind {
        WrongIdentity, InUse, NestedMount, SystemFolder, Unsuitable, Cancelled, VerificationFailed,
        CommandFailed, Io
    }
    erase::Kind { Device, MountPoint, Folder, LinkToFolder }
    erase::Method { Zero, Discard, Shred { passes }, Signatures, Command(_) }
    erase::Outcome { Erased(_), Failed(_) }
    erase::Use {
        Mounted { device, at }, Swap { device }, Held { device, holder }, Aliased { alias },
        PartitionOpen { device }, Exclusive, Locked
    }
    erase::Verification { Sampled, Full }
    runtime::Error {
        Api { action, code, reason, message }, Connection { action, cause },
        Timeout { action, deadline }, Config(_), Unknown { what, cause }, DryRun
    }
    runtime::Next { OnChange, After(_), At(_) }
    agent::StartError { Config(_), Api(_), NoNode(_), NoHostname(_) }
    agent::preflight::Outcome { Adopted, Checked, Offered, Quarantined, Erased, Blocked, Ignored }
    agent::preflight::Scope { Cluster, Node(_), ThisNode(_) }
    agent::preflight::Source { Folder(_), ConfigMap { name, data } }
    agent::simulation::Ending { Checked(_), Erasure(_) }
    agent::simulation::Work { Check { identity }, Erase(_) }
    controllers::recovery::Loss { Node { node }, Disk { node, disk } }
    controllers::recovery::Pin { Name(_), Label(_, _) }
    controllers::restore::Keep { Retained, Held(_) }
}
