//! The command lines and credentials of the control plane's programs.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::real_node::{NODE_ADDRESS, SERVICE_RANGE};
use crate::{ClientCertificate, Versions, audit, free_port, program};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// For tests: the controllers' requests are audited.
    Tests,
    /// For faults: etcd survives SIGKILL, and keeps its whole history, as JSON.
    Faults,
    Benchmarks,
    /// For a real node: pods can reach the API server, and get the credentials of their ServiceAccount.
    RealNode,
}

impl Purpose {
    /// The address that the API server listens on.
    pub(crate) fn address(self) -> Ipv4Addr {
        if self == Self::RealNode { NODE_ADDRESS } else { Ipv4Addr::LOCALHOST }
    }
}

/// The settings that the programs of one control plane share.
pub(crate) struct ControlPlane<'a> {
    pub purpose: Purpose,
    pub versions: Versions,
    /// The directory that the programs run in, which holds their data and keys.
    pub scratch: &'a Path,
}

impl ControlPlane<'_> {
    pub(crate) fn etcd(&self, address: &str) -> Result<Command> {
        let (client_url, peer_url) = (format!("http://{address}"), format!("http://127.0.0.1:{}", free_port()?));
        let mut etcd = Command::new(program("etcd")?);
        etcd.current_dir(self.scratch).arg("--data-dir=etcd");
        etcd.args((self.purpose != Purpose::Faults).then_some("--unsafe-no-fsync"));
        etcd.args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url]);
        etcd.args(["--listen-peer-urls", &peer_url, "--quota-backend-bytes=8000000000"]);
        Ok(etcd)
    }

    pub(crate) fn api_server(&self, etcd_address: &str, port: u16) -> Result<Command> {
        let mut server = self.command("kube-apiserver")?;
        server.args([
            &format!("--etcd-servers=http://{etcd_address}"),
            &format!("--secure-port={port}"),
            &format!("--bind-address={}", self.purpose.address()),
            &format!("--advertise-address={}", self.purpose.address()),
            &format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=testbed",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--requestheader-client-ca-file=front-proxy-ca.crt",
            "--requestheader-allowed-names=front-proxy-client",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            "--proxy-client-cert-file=front-proxy.crt",
            "--proxy-client-key-file=front-proxy.key",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        ]);
        if self.purpose != Purpose::RealNode {
            server.arg("--endpoint-reconciler-type=none");
            server.arg("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition");
        }
        match self.purpose {
            Purpose::Tests => server.args(audit::configure(self.scratch)?),
            Purpose::Faults => server.args(["--storage-media-type=application/json", "--etcd-compaction-interval=0"]),
            Purpose::Benchmarks => &mut server,
            Purpose::RealNode => server.arg("--kubelet-preferred-address-types=InternalIP"),
        };
        Ok(server)
    }

    /// Kubernetes' TTL controller is off, since it would make berth-ttl's tests pass by itself.
    pub(crate) fn controller_manager(&self, kubeconfig: &Path) -> Result<Command> {
        let mut manager = self.client("kube-controller-manager", kubeconfig)?;
        if self.purpose == Purpose::RealNode {
            manager.args(["--controllers=*,-ttl-after-finished-controller", "--root-ca-file=apiserver.crt"]);
        } else {
            // Simulated nodes send no heartbeat.
            manager.arg("--controllers=*,-ttl-after-finished-controller,-node-lifecycle-controller");
        }
        Ok(manager)
    }

    pub(crate) fn scheduler(&self, kubeconfig: &Path) -> Result<Command> {
        self.client("kube-scheduler", kubeconfig)
    }

    fn client(&self, name: &str, kubeconfig: &Path) -> Result<Command> {
        let mut command = self.command(name)?;
        command.arg(format!("--kubeconfig={}", kubeconfig.display()));
        command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400"]);
        Ok(command)
    }

    fn command(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(self.versions.program(name)?);
        command.current_dir(self.scratch);
        Ok(command)
    }

    /// Writes the service account keys, the front proxy's certificate and the token file. Returns the administrator's token.
    pub(crate) fn write_credentials(&self) -> Result<String> {
        let key = rcgen::KeyPair::generate()?;
        fs::write(self.scratch.join("accounts.key"), key.serialize_pem())?;
        fs::write(self.scratch.join("accounts.pub"), key.public_key_pem())?;
        let front_proxy = ClientCertificate::issue("front-proxy-client")?;
        fs::write(self.scratch.join("front-proxy-ca.crt"), front_proxy.authority)?;
        fs::write(self.scratch.join("front-proxy.crt"), front_proxy.certificate)?;
        fs::write(self.scratch.join("front-proxy.key"), front_proxy.key)?;
        let token = format!("{:032x}", fastrand::u128(..));
        fs::write(self.scratch.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
        Ok(token)
    }
}
