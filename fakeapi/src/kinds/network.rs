//! Networking kinds that are stored with their defaults, and that nothing here acts on.

use std::net::IpAddr;

use jiff::Timestamp;
use towtank_machinery::json::Value;

use super::cells::{age, commas, first_few, or, or_none, plain, row, selector};
use super::check::At;
use super::rules::{PLAIN, Rules};
use super::values::{fill, items, items_at, items_mut, name, text, text_at};

pub const ENDPOINTS: Rules = Rules {
    create_on_update: true,
    defaults: |endpoints| items_mut(endpoints, "subsets").iter_mut().for_each(default_protocols),
    prepare: |write, _| {
        write.cx.warn("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice");
        Ok(())
    },
    cells: Some(endpoints_cells),
    ..PLAIN
};

pub const ENDPOINT_SLICE: Rules = Rules {
    has_generation: true,
    defaults: |slice| {
        default_protocols(slice);
        items_mut(slice, "ports").iter_mut().for_each(|port| fill(port, "name", ""));
    },
    raises_generation: |new, old| !super::values::equal_except(new, old, &["metadata"]),
    validate: |_, slice| slice.at("addressType").required_one_of(&["FQDN", "IPv4", "IPv6"]),
    cells: Some(|slice, now| {
        let ports: Vec<String> =
            items(&slice["ports"]).iter().map(|port| plain(port.get("port").unwrap_or(&port["name"]))).collect();
        let addresses: Vec<String> =
            items(&slice["endpoints"]).iter().flat_map(|endpoint| items(&endpoint["addresses"])).map(plain).collect();
        let [ports, addresses] = [ports, addresses].map(|parts| or(first_few(&parts, 3), "<unset>"));
        row![name(slice), text(&slice["addressType"]), ports, addresses, age(slice, now)]
    }),
    ..PLAIN
};

pub const INGRESS: Rules = Rules { has_generation: true, cells: Some(ingress_cells), ..PLAIN };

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
    validate: |_, policy| policy.at("spec.podSelector").label_selector(),
    cells: Some(|policy, now| row![name(policy), selector(&policy["spec"]["podSelector"]), age(policy, now)]),
    ..PLAIN
};

pub fn cidr(range: At<'_>) {
    let fits = |(address, bits): (&str, &str)| {
        Some(bits.parse::<u8>().ok()? <= if address.parse::<IpAddr>().ok()?.is_ipv4() { 32 } else { 128 })
    };
    if range.text().split_once('/').and_then(fits) != Some(true) {
        range.invalid("must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)");
    }
}

fn default_protocols(holder: &mut Value) {
    items_mut(holder, "ports").iter_mut().for_each(|port| fill(port, "protocol", "TCP"));
}

fn endpoints_cells(endpoints: &Value, now: Timestamp) -> Vec<Value> {
    let mut reachable = Vec::new();
    for subset in items(&endpoints["subsets"]) {
        let addresses = || items(&subset["addresses"]).iter().map(|address| text(&address["ip"]));
        match items(&subset["ports"]) {
            [] => reachable.extend(addresses().map(str::to_owned)),
            ports => {
                reachable.extend(ports.iter().flat_map(|port| addresses().map(|ip| format!("{ip}:{}", port["port"]))))
            }
        }
    }
    row![name(endpoints), or_none(first_few(&reachable, 3)), age(endpoints, now)]
}

fn ingress_cells(ingress: &Value, now: Timestamp) -> Vec<Value> {
    let hosts: Vec<String> =
        items_at(ingress, "spec.rules").iter().filter_map(|rule| rule.get("host")).map(plain).collect();
    let balancers = items_at(ingress, "status.loadBalancer.ingress").iter();
    row![
        name(ingress),
        or_none(text_at(ingress, "spec.ingressClassName")),
        or(first_few(&hosts, 3), "*"),
        commas(balancers.map(|entry| text(entry.get("ip").unwrap_or(&entry["hostname"])))),
        if ingress["spec"].get("tls").is_some() { "80, 443" } else { "80" },
        age(ingress, now),
    ]
}
