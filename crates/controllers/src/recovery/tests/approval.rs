//! Notes that a tenant wrote on the set.

use super::*;

/// What an admin's command would note for replica 1.
fn note(view: &SetView) -> Replacement {
    let replica = &view.replicas[1];
    let claims = replica.claims.iter().map(|held| &*held.claim);
    Replacement::new(&view.set, replica, claims, None, minute(0))
}

fn with_note(view: &SetView, note: &Replacement) -> SetView {
    let mut noted = view.clone();
    store(&mut noted, &note.begin(&view.set));
    noted
}

fn with_network_claim(mut view: SetView) -> SetView {
    let mut shared = held("shared-db-1", "n1");
    edit(&mut shared.bound.as_mut().unwrap().volume).spec.local = None;
    view.replicas[1].claims.push(shared);
    view
}

/// A claim that does not exist looks like one that has been deleted already.
fn past_return(mut note: Replacement) -> Replacement {
    note.claims.insert("gone".into(), "gone".into());
    note
}

#[test]
fn a_note_alone_deletes_no_claim_or_pod_and_abandons_no_volume() {
    let mut view = healthy(3);
    let lost = Replacement { loss: Some("node n1 is gone".into()), ..note(&view) };
    let only_the_pod = Replacement { claims: [].into(), released: true, ..note(&view) };
    for forged in [note(&view), past_return(lost.clone()), only_the_pod] {
        let plan = decide(&with_note(&view, &forged), 1);
        assert_eq!(waits(&plan), "NotApproved", "{forged:?}");
        let advice = "to give the replica's data up, run: holystone replace -n ns db-1";
        assert!(plan.events[0].warning && plan.events[0].message.ends_with(advice));
    }
    assert_eq!(advance(&mut with_note(&view, &lost)), None);

    edit(&mut view.replicas[1].claims[0].claim).metadata.deletion_timestamp = Some(minute(0));
    assert_eq!(waits(&decide(&with_note(&view, &lost), 1)), "NotApproved");
}

#[test]
fn a_real_loss_does_not_cover_a_claim_on_network_storage() {
    let view = with_network_claim(with_lost(3, &[1]));
    let widened = Replacement { loss: Some("node n1 is gone".into()), ..note(&view) };
    assert_eq!(advance(&mut with_note(&view, &widened)), None);
    assert_eq!(waits(&decide(&with_note(&view, &past_return(widened)), 60)), "NotApproved");
}

#[test]
fn an_approval_covers_one_note_and_expires() {
    let mut view = healthy(3);
    let agreed = note(&view);
    let approval = agreed.approve(&view.replicas[1]);
    mark_volumes(&mut view, &approval);
    assert_eq!(agreed.approve(&view.replicas[1]), []);
    let deletion = "delete PersistentVolumeClaim ns/data-db-1".to_owned();
    assert!(writes(&decide(&with_note(&view, &agreed), 59)).contains(&deletion));
    assert_eq!(waits(&decide(&with_note(&view, &agreed), 60)), "NotApproved");

    let view = with_network_claim(view);
    assert_eq!(waits(&decide(&with_note(&view, &note(&view)), 1)), "NotApproved");
}
