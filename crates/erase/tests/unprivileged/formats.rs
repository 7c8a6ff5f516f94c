//! Names of methods, cleaner commands, and stored outcomes.

use holystone_erase::*;

fn cleaner(command: &str) -> Result<Cleaner, InvalidMethod> {
    Cleaner::from_command(&command.split_whitespace().map(String::from).collect::<Vec<_>>())
}

#[test]
fn methods_parse_and_print() {
    for name in ["zero", "discard", "signatures", "shred:1", "shred:255"] {
        assert_eq!(name.parse::<Method>().unwrap().to_string(), name);
    }
    assert_eq!("shred".parse(), Ok(Method::Shred { passes: 3 }));
    for name in ["", "Zero", "command", "shred:", "shred:0", "shred:256", "shred:+1", "zero:1"] {
        assert!(name.parse::<Method>().is_err(), "{name}");
    }
}

#[test]
fn stock_scripts_map_to_methods_that_leave_no_data() {
    for (script, method, idle_priority) in [
        ("quick_reset.sh", Method::Discard, true),
        ("blkdiscard.sh", Method::Discard, false),
        ("fsclean.sh", Method::Zero, true),
        ("dd_zero.sh", Method::Zero, true),
        ("dd_zero.sh 0", Method::Zero, true),
        ("dd_zero.sh 2", Method::Zero, true),
        ("shred.sh", Method::Shred { passes: 3 }, true),
        ("shred.sh 2", Method::Shred { passes: 2 }, true),
        ("shred.sh 0", Method::Zero, true),
    ] {
        assert_eq!(cleaner(&format!("/scripts/{script}")), Ok(Cleaner { method, idle_priority }));
    }
}

#[test]
fn bad_script_arguments_are_errors() {
    for script in ["shred.sh -1", "shred.sh 1 2", "dd_zero.sh x", "blkdiscard.sh -h"] {
        assert!(cleaner(&format!("/scripts/{script}")).is_err(), "{script}");
    }
    assert!(cleaner("").is_err());
}

#[test]
fn other_commands_run_as_given() {
    let argv = vec!["/opt/shred.sh".to_owned(), "2".to_owned()];
    assert_eq!(cleaner("/opt/shred.sh 2").unwrap().method, Method::Command(argv));
}

#[test]
fn a_long_failure_fits_a_termination_message() {
    let message = format!("first {}", "é".repeat(5000));
    let output = format!("{} last", "\u{1}€".repeat(5000));
    let failure = Failure { kind: ErrorKind::CommandFailed, message, destroyed: true, output };
    let json = Outcome::Failed(failure).to_termination_message();
    assert!((2048..4096).contains(&json.len()));
    let Outcome::Failed(failure) = serde_json::from_str(&json).unwrap() else { panic!("{json}") };
    assert!(failure.message.starts_with("first") && failure.output.ends_with("last"));
    assert!(failure.destroyed);
}

#[test]
fn stored_outcomes_stay_readable() {
    let json = r#"{"outcome":"erased","identity":{"id":"wwid:x","strong":true},"action":{"shred":2},"check":"full","dataMayRemain":false,"bytes":512,"files":0,"resumed":true}"#;
    assert_eq!(serde_json::from_str::<Outcome>(json).unwrap().to_termination_message(), json);
    let newer = r#"{"outcome":"failed","kind":"Unheard","message":"","destroyed":true,"more":1}"#;
    assert!(matches!(serde_json::from_str(newer).unwrap(), Outcome::Failed(_)));
}
