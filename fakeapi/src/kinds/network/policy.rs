//! NetworkPolicies, which are checked and stored. No packet moves.
//!
//! Upstream: `ValidateNetworkPolicySpec` in `pkg/apis/networking/validation`.

use std::net::IpAddr;

use super::{cidr, default_protocols, parse_range};
use crate::kinds::cells::{age, row, selector};
use crate::kinds::check::At;
use crate::kinds::pod::{port_number, port_number_or_name};
use crate::kinds::rules::{PLAIN, Rules};
use crate::kinds::values::{fill, items_mut, name};

pub const POLICY: Rules = Rules {
    has_generation: true,
    defaults: |policy| {
        let spec = &mut policy["spec"];
        let kinds = if spec.get("egress").is_some() { vec!["Ingress", "Egress"] } else { vec!["Ingress"] };
        fill(spec, "policyTypes", kinds);
        for direction in ["ingress", "egress"] {
            items_mut(spec, direction).iter_mut().for_each(default_protocols);
        }
    },
    validate: |_, policy| validate(policy.at("spec")),
    cells: Some(|policy, now| row![name(policy), selector(&policy["spec"]["podSelector"]), age(policy, now)]),
    ..PLAIN
};

fn validate(spec: At<'_>) {
    spec.at("podSelector").label_selector();
    for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
        for rule in spec.at(direction).items() {
            rule.at("ports").items().for_each(port);
            rule.at(peers).items().for_each(peer);
        }
    }
    match spec.at("policyTypes") {
        types if types.count() > 2 => types.invalid("may not specify more than two policyTypes"),
        types => types.items().for_each(|kind| kind.one_of(&["Ingress", "Egress"])),
    }
}

fn port(port: At<'_>) {
    port.at("protocol").one_of(&["TCP", "UDP", "SCTP"]);
    let first = port.at("port");
    if let Some(last) = port.present("endPort").filter(|_| !first.value.is_number()) {
        let why = if first.exists() { "non-numeric" } else { "not specified" };
        last.invalid(format_args!("may not be specified when `port` is {why}"));
    }
    if first.exists() {
        port_number_or_name(first);
    }
    if let Some(last) = port.present("endPort").filter(|_| first.value.is_number()) {
        if last.int() < first.int() {
            last.invalid_as(first.int(), "must be greater than or equal to `port`");
        }
        port_number(last);
    }
}

fn peer(peer: At<'_>) {
    let selectors = ["podSelector", "namespaceSelector"].map(|selector| peer.at(selector));
    selectors.iter().for_each(At::label_selector);
    peer.present("ipBlock").into_iter().for_each(block);
    match (peer.has("ipBlock"), selectors.iter().any(At::exists)) {
        (false, false) => peer.required("must specify a peer"),
        (true, true) => peer.forbidden("may not specify both ipBlock and another peer"),
        _ => {}
    }
}

fn block(block: At<'_>) {
    if block.at("cidr").require() {
        cidr(block.at("cidr"));
    }
    let Some(whole) = parse_range(block.text_at("cidr")) else { return };
    for exception in block.at("except").items() {
        cidr(exception);
        if parse_range(exception.text()).is_some_and(|part| !is_strictly_within(part, whole)) {
            exception.invalid("must be a strict subset of `cidr`");
        }
    }
}

fn is_strictly_within((part, part_bits): (IpAddr, u32), (whole, bits): (IpAddr, u32)) -> bool {
    let shared = match (part, whole) {
        (IpAddr::V4(part), IpAddr::V4(whole)) => (part.to_bits() ^ whole.to_bits()).leading_zeros(),
        (IpAddr::V6(part), IpAddr::V6(whole)) => (part.to_bits() ^ whole.to_bits()).leading_zeros(),
        _ => return false,
    };
    shared >= bits && part_bits > bits
}
