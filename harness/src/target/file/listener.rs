//! The control of a target that has none, but listens for RDMA CM connections by itself.

use roce_spec::control::{Activity, Capabilities, CmAction, Feature, Identity, Reply, Request, VERSION};
use roce_spec::wire::Qpn;
use serde::Deserialize;

use crate::target::{Control, TargetError};

/// `[cm]`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listener {
    pub port: u16,
    /// The listener is `rping -s`, so one ping can show that it is up.
    #[serde(default)]
    pub rping: bool,
}

pub(super) struct ListenerControl {
    pub port: u16,
    /// The machine that the listener runs on, if the harness started it. It is only watched.
    pub host: Option<Box<dyn Control>>,
}

impl Control for ListenerControl {
    fn request(&mut self, request: &Request) -> Result<Reply, TargetError> {
        Ok(match *request {
            Request::Hello { .. } => Reply::Hello {
                version: VERSION,
                identity: Identity { device: "wire only, by RDMA CM".into(), ..Identity::default() },
                // It offers no memory, which leaves the WRITEs and READs of no length.
                capabilities: Capabilities {
                    features: Feature::Cm | Feature::Responder | Feature::Write | Feature::Read,
                    max_region: 0,
                    listener: Some(self.port),
                    ..Capabilities::default()
                },
            },
            // Its REP will name the QP.
            Request::CreateQp { .. } => Reply::Qp { qpn: Qpn::default() },
            Request::Connect { settings, .. } => Reply::Connected { settings },
            Request::Reset
            | Request::Cm { action: CmAction::Listen { .. } | CmAction::Accept | CmAction::Disconnect, .. } => {
                Reply::Done
            }
            Request::Poll => Reply::Activity(Activity::default()),
            _ => Reply::Error { message: "a wire-only target has no control".into() },
        })
    }

    fn alarms(&mut self) -> Vec<String> {
        self.host.as_mut().map(|host| host.alarms()).unwrap_or_default()
    }
}
