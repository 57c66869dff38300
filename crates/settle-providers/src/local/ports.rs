//! Picks the loopback ports of a local cluster. They stay the same over restarts, so that copies of the
//! kubeconfig keep working.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
};

use serde::{Deserialize, Serialize};
use settle_core::{Error, Result, event::Reporter};

use super::component::Component;

/// The ports to pick from. They lie below the kernel's ephemeral range, so that no outgoing connection takes
/// one while the cluster restarts.
const RANGE: Range<u16> = 20000..30000;

/// The ports of the control plane's processes, as stored in `state.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ports {
    etcd: u16,
    etcd_peer: u16,
    api_server: u16,
    controllers: u16,
    scheduler: u16,
    injector: u16,
    /// The ports that the last run found taken, and failed because of. They move if the next run finds them
    /// taken too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    contested: Vec<u16>,
}

/// Returns the loopback address with this port.
pub(crate) fn address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

fn try_bind(port: u16) -> io::Result<()> {
    TcpListener::bind(address(port)).map(drop)
}

/// Returns a random port that is free now and is not one of `besides`.
pub(crate) fn free_port(besides: &[u16]) -> Result<u16> {
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(RANGE)).take(1000);
    let port = candidates.find(|port| !besides.contains(port) && try_bind(*port).is_ok());
    port.ok_or_else(|| {
        Error::failed(format!("no loopback port from {} to {} is free", RANGE.start, RANGE.end))
    })
}

impl Ports {
    /// Picks free ports for a new cluster. The API server gets the port `api_server` if there is one.
    pub(crate) fn pick(api_server: Option<u16>) -> Result<Self> {
        let mut picked = Vec::from_iter(api_server);
        while picked.len() < 6 {
            picked.push(free_port(&picked)?);
        }
        let [api_server, etcd, etcd_peer, controllers, scheduler, injector] =
            std::array::from_fn(|index| picked[index]);
        Ok(Self { etcd, etcd_peer, api_server, controllers, scheduler, injector, contested: Vec::new() })
    }

    /// Returns the port that a component serves on, or 0 for the simulator, which serves nothing.
    pub(crate) fn of(&self, component: Component) -> u16 {
        match component {
            Component::Etcd => self.etcd,
            Component::ApiServer => self.api_server,
            Component::Controllers => self.controllers,
            Component::Scheduler => self.scheduler,
            Component::Injector => self.injector,
            Component::Nodes => 0,
        }
    }

    /// Moves the injector to another port if its own is taken. No kubeconfig names that port, so nothing
    /// breaks.
    pub(crate) fn claim_for_injector(&mut self) -> Result<()> {
        if try_bind(self.injector).is_err() {
            self.injector = free_port(&self.numbers())?;
        }
        Ok(())
    }

    pub(crate) fn etcd_peer(&self) -> u16 {
        self.etcd_peer
    }

    /// Returns the ports that other processes depend on, which are all but the injector's.
    fn numbers(&self) -> [u16; 5] {
        [self.etcd, self.etcd_peer, self.api_server, self.controllers, self.scheduler]
    }

    /// Returns true if no port differs from `other` that would require a restart of the control plane.
    pub(crate) fn same_numbers(&self, other: &Self) -> bool {
        self.numbers() == other.numbers()
    }

    /// Checks that the port of each stopped component is free. `pinned` is the port that the file gives the
    /// API server.
    ///
    /// Moving a port would break copies of the kubeconfig. So a taken port is an error the first time, and
    /// moves only if it is still taken in the next run.
    pub(crate) fn claim(
        &mut self,
        pinned: Option<u16>,
        is_running: impl Fn(Component) -> bool,
        reporter: &Reporter,
    ) -> Result<()> {
        if let Some(port) = pinned
            && (port != self.api_server || !is_running(Component::ApiServer))
        {
            try_bind(port).map_err(|error| {
                taken(port, Component::ApiServer, &error).hint("free it, or change `provider.local.port`")
            })?;
            self.api_server = port;
        }
        let mut claimed = self.clone();
        let mut in_use = self.numbers().to_vec();
        let mut refusal = None;
        let already_contested = std::mem::take(&mut claimed.contested);
        for (component, port) in [
            (Component::ApiServer, &mut claimed.api_server),
            (Component::Etcd, &mut claimed.etcd),
            (Component::Etcd, &mut claimed.etcd_peer),
            (Component::Controllers, &mut claimed.controllers),
            (Component::Scheduler, &mut claimed.scheduler),
        ] {
            if is_running(component) {
                continue;
            }
            let Err(error) = try_bind(*port) else { continue };
            if already_contested.contains(port) {
                let old = std::mem::replace(port, free_port(&in_use)?);
                in_use.push(*port);
                reporter.warn(format!("port {old} is still taken, so {component} moves to port {port}"));
            } else {
                self.contested.push(*port);
                refusal.get_or_insert(taken(*port, component, &error));
            }
        }
        match refusal {
            Some(error) => {
                Err(error
                    .hint("free it and run `settle up` again; if it is still taken then, the cluster moves"))
            }
            None => {
                *self = claimed;
                Ok(())
            }
        }
    }
}

/// Returns the error for a port that a component cannot bind.
fn taken(port: u16, component: Component, error: &io::Error) -> Error {
    Error::failed(format!("{component} cannot listen on port {port}: {error}"))
}
