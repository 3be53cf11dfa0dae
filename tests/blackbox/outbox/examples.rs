//! The examples that docs/delay.md and docs/transactions.md link to.

use stratalog_tests::{Process, Rig, python, repository, wait_until};

use super::*;

fn example(arguments: &[&str]) -> Process {
    let (mut command, examples) = (python().unwrap(), repository().join("docs/examples"));
    Process::spawn(
        arguments.join(" "),
        command.args(arguments).current_dir(examples),
    )
}

#[test]
fn an_order_is_cancelled_after_30_minutes_unless_it_is_paid() {
    if python().is_none() {
        return;
    }
    let rig = Rig::start(1);
    let (cluster, address) = (&rig.cluster, rig.cluster.node(1).address());
    cluster.cli("topic create order-timeouts").ok();
    cluster.cli("topic create order-events --partitions 1").ok();
    let run = |command, order| example(&["unpaid_order.py", &address, command, order]).wait();
    let _worker = example(&["unpaid_order.py", &address, "expire"]);
    run("place", "order-1").ok();
    run("place", "order-2").ok();
    run("pay", "order-1").ok();
    run("pay", "order-1").ok();
    rig.shim(1).step_clock(30 * 60);
    cluster.cli("consume order-events -n 2").ok();
    run("pay", "order-2").fails("not waiting for payment");

    let events = cluster.cli("consume order-events --until end").json_lines();
    let events = events
        .iter()
        .map(|event| format!("{} {}", event["key"], event["value"]));
    assert!(events.eq([r#""order-1" "paid""#, r#""order-2" "cancelled""#]));
}

#[test]
fn a_user_is_greeted_after_7_days() {
    let rig = Rig::start(1);
    let script = repository().join("docs/examples/greeting.sh");
    let run = |arguments| {
        rig.cluster
            .shell(&format!("exec '{}' {arguments}", script.display()))
    };
    rig.cluster.cli("topic create greetings").ok();
    for arguments in ["signup ada", "signup bob", "leave bob"] {
        run(arguments).ok();
    }
    assert_eq!(rig.cluster.cli("consume greetings --until end").ok(), "");
    rig.shim(1).step_clock((7 * DAY).as_secs() as i64);
    let mut greeter = run("greet").spawn();
    greeter.wait_for_stdout("a greeting", |printed| printed.ends_with('\n'));
    assert_eq!(greeter.stdout(), "How was your first week, ada?\n");
}

/// Runs the example, and kills it when the broker answers the call that is named first, or just
/// before `Commit` is sent.
const KILLED: &str = "
import os, signal, sys, register_user
call, arguments = sys.argv[1], sys.argv[2:]
class Doomed(register_user.TransactionServiceStub):
    def __init__(self, channel):
        super().__init__(channel)
        before = self.Prepare if call == 'Prepare' else lambda request: None
        setattr(self, call, lambda request: (before(request), os.kill(os.getpid(), signal.SIGKILL)))
register_user.TransactionServiceStub = Doomed
register_user.main(*arguments)
";

#[test]
fn a_user_gets_an_email_exactly_if_registered_wherever_the_producer_is_killed() {
    if python().is_none() {
        return;
    }
    let rig = Rig::start(1);
    let (cluster, address) = (&rig.cluster, rig.cluster.node(1).address());
    cluster.cli("topic create emails --partitions 1").ok();
    let database = cluster.directory().join("users.db").display().to_string();
    let register =
        |email| example(&["register_user.py", &address, &database, "register", email]).wait();
    register("ada").ok();
    register("ada").fails("not registered");
    for (call, email) in [("Prepare", "bob"), ("Commit", "cy")] {
        let killed = example(&["-c", KILLED, call, &address, &database, "register", email]).wait();
        assert_eq!(killed.status.code(), None);
    }
    let open = || {
        cluster
            .cli("transaction list")
            .json()
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(open(), 2);

    let _answering = example(&["register_user.py", &address, &database, "answer-checks"]);
    rig.shim(1).step_clock(6);
    wait_until("the checks to be answered", || open() == 0);
    register("cy").fails("not registered");
    register("bob").ok();
    let emails = cluster.cli("consume emails -n 3").ok();
    let mut emails: Vec<_> = emails.lines().collect();
    emails.sort_unstable();
    assert_eq!(emails, ["welcome ada", "welcome bob", "welcome cy"]);
}
