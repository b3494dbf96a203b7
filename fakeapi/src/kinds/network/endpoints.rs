//! Endpoints and EndpointSlices.
//!
//! Upstream: `ValidateEndpoints` in `pkg/apis/core/validation`, and `ValidateEndpointSlice` in `pkg/apis/discovery/validation`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use towtank_machinery::json::Value;

use super::{PROTOCOLS, default_protocols};
use crate::kinds::cells::{age, first_few, or, or_none, plain, row};
use crate::kinds::check::At;
use crate::kinds::pod::port_number;
use crate::kinds::rules::{PLAIN, Rules};
use crate::kinds::values::{equal_except, fill, items, items_mut, name, text};
use crate::names;
use crate::strategy::Write;

pub const ENDPOINTS: Rules = Rules {
    create_on_update: true,
    defaults: |endpoints| items_mut(endpoints, "subsets").iter_mut().for_each(default_protocols),
    prepare: |write, _| {
        write.cx.warn("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice");
        Ok(())
    },
    validate: validate_endpoints,
    cells: Some(endpoints_cells),
    ..PLAIN
};

pub const ENDPOINT_SLICE: Rules = Rules {
    has_generation: true,
    defaults: |slice| {
        default_protocols(slice);
        items_mut(slice, "ports").iter_mut().for_each(|port| fill(port, "name", ""));
    },
    raises_generation: |new, old| {
        !equal_except(new, old, &["metadata"]) || new["metadata"]["labels"] != old["metadata"]["labels"]
    },
    validate: validate_slice,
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

fn validate_endpoints(write: &Write<'_>, endpoints: At<'_>) {
    if write.old.is_some_and(|old| old["subsets"] == endpoints.value["subsets"]) {
        return;
    }
    for subset in endpoints.at("subsets").items() {
        if !subset.has("addresses") && !subset.has("notReadyAddresses") {
            subset.required("must specify `addresses` or `notReadyAddresses`");
        }
        for list in ["addresses", "notReadyAddresses"] {
            for address in subset.at(list).items() {
                let parsed = super::address(address.at("ip"));
                address.at("hostname").check_optional(names::dns_label);
                address.present("nodeName").inspect(|node| node.check(names::subdomain));
                match parsed {
                    Some(parsed) => reachable(address.at("ip"), parsed),
                    None => address.at("ip").invalid("must be a valid IP address"),
                }
            }
        }
        let ports = subset.at("ports");
        for port in ports.items() {
            if ports.count() > 1 {
                port.at("name").require();
            }
            port.at("name").check_optional(names::dns_label);
            port_number(port.shown_as("port", &port.at("port").int().into()));
            protocols(port);
        }
    }
}

fn protocols(port: At<'_>) {
    port.at("protocol").one_of(&PROTOCOLS);
    port.present("appProtocol").inspect(|protocol| protocol.check(names::qualified_name));
}

fn reachable(at: At<'_>, address: IpAddr) {
    let (is_link_local, is_local_multicast) = match address {
        IpAddr::V4(address) => (address.is_link_local(), address.octets().starts_with(&[224, 0, 0])),
        IpAddr::V6(address) => (address.is_unicast_link_local(), address.segments()[0] & 0xff0f == 0xff02),
    };
    if address.is_unspecified() {
        at.invalid(format_args!("may not be unspecified ({})", at.text()));
    } else if address.is_loopback() {
        at.invalid("may not be in the loopback range (127.0.0.0/8, ::1/128)");
    } else if is_link_local {
        at.invalid("may not be in the link-local range (169.254.0.0/16, fe80::/10)");
    } else if is_local_multicast {
        at.invalid("may not be in the link-local multicast range (224.0.0.0/24, ff02::/10)");
    }
}

fn validate_slice(write: &Write<'_>, slice: At<'_>) {
    slice.at("addressType").required_one_of(&["FQDN", "IPv4", "IPv6"]);
    let (ports, mut port_names) = (slice.at("ports"), BTreeSet::new());
    ports.at_most_items(20_000);
    for port in ports.items() {
        port.at("name").check_optional(names::dns_label);
        port.at("name").unique(&mut port_names);
        protocols(port);
    }
    slice.at("endpoints").at_most_items(1000);
    for endpoint in slice.at("endpoints").items() {
        let addresses = endpoint.at("addresses");
        if addresses.count() == 0 {
            addresses.required("must contain at least 1 address");
        }
        addresses.at_most_items(100);
        addresses.items().for_each(|address| slice_address(addresses, address, slice.text_at("addressType")));
        endpoint.present("nodeName").inspect(|node| node.check(names::subdomain));
        endpoint.present("hostname").inspect(|host| host.check(names::dns_label));
        for (list, grammar) in
            [("hints.forZones", names::label_value as fn(&str) -> _), ("hints.forNodes", names::subdomain)]
        {
            let (hints, mut seen) = (endpoint.at(list), BTreeSet::new());
            hints.at_most_items(8);
            for hint in hints.items() {
                hint.at("name").unique(&mut seen);
                hint.at("name").check(grammar);
            }
        }
    }
    write.old.inspect(|old| slice.immutable("addressType", old));
    if slice.text_at("addressType") == "FQDN" && slice.error_count() == 0 {
        write.cx.warn("spec.addressType: FQDN endpoints are deprecated");
    }
}

fn slice_address(list: At<'_>, address: At<'_>, family: &str) {
    match family {
        "IPv4" | "IPv6" => match super::address(address) {
            Some(parsed) if parsed.is_ipv4() != (family == "IPv4") => {
                list.invalid_as(address.text(), format_args!("must be an {family} address"))
            }
            Some(parsed) if parsed.is_ipv6() && parsed.to_string() != address.text() => {
                address.invalid(format_args!("must be in canonical form (\"{parsed}\")"));
            }
            Some(parsed) => reachable(address, parsed),
            None => {}
        },
        "FQDN" => {
            let domain = address.text().strip_suffix('.').unwrap_or(address.text());
            address.check_text(domain, names::subdomain);
            if !domain.contains('.') && names::subdomain(domain).is_empty() {
                address.invalid_as(domain, "should be a domain with at least two segments separated by dots");
            }
        }
        _ => {}
    }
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
