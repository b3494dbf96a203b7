//! Where towtank listens for the API server's calls, and where it tells the server to call.

use std::net::IpAddr;

use towtank_runtime::names;

use super::Target;
use crate::error::{Error, Result};

#[derive(Debug, PartialEq)]
pub(super) struct Callback {
    pub listen: IpAddr,
    /// An IP address or a name, which only the server need be able to resolve.
    pub host: String,
}

impl Callback {
    pub fn at(address: IpAddr) -> Self {
        Self { listen: address, host: address.to_string() }
    }

    /// Refuses a misspelt option before any cluster is made.
    pub fn check(target: &Target) -> Result {
        Self::of(target, |_| Ok(Self::at([127, 0, 0, 1].into()))).map(drop)
    }

    /// `usual` gives what the options leave open. It is told the host, if they name one.
    pub fn of(target: &Target, usual: impl FnOnce(Option<&str>) -> Result<Self>) -> Result<Self> {
        let listen = target.option("listen").map(|text| {
            text.parse::<IpAddr>().map_err(|_| Error::input(format!("`listen={text}` is not an IP address")))
        });
        let (listen, host) = (listen.transpose()?, target.option("callback").map(str::to_ascii_lowercase));
        let address = host.as_deref().and_then(|host| host.parse::<IpAddr>().ok());
        if let Some(host) = host.as_deref().filter(|host| address.is_none() && !is_host_name(host)) {
            let error = Error::input(format!("the callback `{host}` is neither an IP address nor a host name"));
            return Err(error.help("write it without a scheme or a port"));
        }
        match (listen.or(address), host) {
            (Some(listen), Some(host)) => Ok(Self { listen, host }),
            (Some(listen), None) if !listen.is_unspecified() => Ok(Self::at(listen)),
            (listen, host) => {
                let usual = usual(host.as_deref())?;
                Ok(Self { listen: listen.unwrap_or(usual.listen), host: host.unwrap_or(usual.host) })
            }
        }
    }
}

/// Digits and dots alone are a mistyped address.
fn is_host_name(host: &str) -> bool {
    names::subdomain(host).is_empty() && host.contains(char::is_alphabetic)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("", "192.0.2.1", "192.0.2.1")]
    #[case("callback=192.0.2.2", "192.0.2.2", "192.0.2.2")]
    #[case("callback=desk.test", "192.0.2.1", "desk.test")]
    #[case("callback=192.0.2.2,listen=192.0.2.3", "192.0.2.3", "192.0.2.2")]
    #[case("listen=192.0.2.3", "192.0.2.3", "192.0.2.3")]
    #[case("listen=0.0.0.0", "0.0.0.0", "192.0.2.1")]
    fn each_option_leaves_the_other_a_default(#[case] options: &str, #[case] listen: IpAddr, #[case] host: &str) {
        let target = Target::parse(&format!("kind:{options}")).unwrap();
        let callback = Callback::of(&target, |_| Ok(Callback::at([192, 0, 2, 1].into())));
        assert_eq!(callback.unwrap(), Callback { listen, host: host.to_owned() });
    }
}
