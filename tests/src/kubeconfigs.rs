//! Kubeconfigs and proxy settings as people have them. The plugin must connect with each that kubectl connects with. The
//! controllers connect through the same code.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_testbed::objects::with;
use berth_testbed::{built, manifests, program};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{assert_refused, shared};

/// A home directory, and the administrator's access to the shared control plane.
struct User {
    home: TempDir,
    address: String,
    authority: String,
    token: String,
}

impl User {
    fn new() -> Result<Self> {
        let admin = manifests(&shared()?.kubeconfig())?.remove(0);
        let field = |pointer| admin.pointer(pointer).and_then(Value::as_str).context("the kubeconfig is incomplete");
        Ok(Self {
            home: tempfile::tempdir()?,
            address: field("/clusters/0/cluster/server")?.replace("https://", ""),
            authority: std::fs::read_to_string(field("/clusters/0/cluster/certificate-authority")?)?,
            token: field("/users/0/user/token")?.into(),
        })
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.home.path().join(name);
        std::fs::write(&path, text)?;
        Ok(path)
    }

    /// Writes `config`: a working kubeconfig, with these fields of its cluster and its user replaced.
    fn configure(&self, cluster: Value, user: Value) -> Result<()> {
        let server = format!("https://{}", self.address);
        let usual = json!({"server": server, "certificate-authority-data": STANDARD.encode(&self.authority)});
        let kubeconfig = json!({
            "clusters": [{"name": "a", "cluster": with(usual, cluster)}],
            "users": [{"name": "a", "user": with(json!({"token": self.token}), user)}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", "namespace": ""}}],
            "current-context": "a",
        });
        self.write("config", format!("{kubeconfig:#}")).map(drop)
    }

    fn run(&self, program: PathBuf, arguments: &[&str], variables: &[(&str, &str)]) -> Result<()> {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.home).env("HOME", self.home.path()).env("KUBECONFIG", "./config");
        let output = command.envs(variables.iter().copied()).args(arguments).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8(output.stderr)?);
        Ok(())
    }

    fn kubectl(&self, variables: &[(&str, &str)]) -> Result<()> {
        self.run(program("kubectl")?, &["get", "--raw=/api/v1/nodes"], variables).context("kubectl")
    }

    fn plugin(&self, variables: &[(&str, &str)]) -> Result<()> {
        self.run(built("kubectl-berth")?, &["get", "jobs"], variables)
    }
}

#[test]
fn the_plugin_connects_with_the_kubeconfigs_that_kubectl_connects_with() -> Result<()> {
    let user = User::new()?;
    user.write("token", format!("{}\n", user.token))?;
    user.write("ca.crt", &user.authority)?;
    user.write("blank", "apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: \"\"\n")?;
    user.write(
        "stale",
        "kind: Config\nkind: Config\nusers: [{name: b, user: {auth-provider: {name: gcp, config: null}}}]",
    )?;
    let wrapped: String = STANDARD.encode(&user.authority).split_inclusive('A').flat_map(|it| [it, "\n"]).collect();
    for (cluster, fields) in [
        (json!({"certificate-authority-data": wrapped}), json!({"token": "stale", "tokenFile": "token"})),
        (
            json!({"certificate-authority-data": "", "certificate-authority": "ca.crt", "tls-server-name": "", "proxy-url": ""}),
            json!({"tokenFile": "", "client-certificate": "", "client-key-data": "", "as": ""}),
        ),
    ] {
        user.configure(cluster.clone(), fields)?;
        let variables = [("KUBECONFIG", "./missing::./blank:./stale:./config")];
        user.kubectl(&variables).and_then(|()| user.plugin(&variables)).with_context(|| cluster.to_string())?;
    }

    // kubectl tries plain HTTP here, and fails.
    user.configure(json!({"server": user.address}), json!({}))?;
    user.plugin(&[])?;

    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": user.token}});
    let script = format!("echo run >> runs; echo '{credential}'");
    let exec = json!({"apiVersion": version, "command": "/bin/sh", "args": ["-c", script], "interactiveMode": "Never"});
    user.configure(json!({}), json!({"token": "", "exec": exec}))?;
    user.plugin(&[])?;
    assert_eq!(std::fs::read_to_string(user.home.path().join("runs"))?, "run\n");
    user.kubectl(&[])
}

#[test]
fn a_kubeconfig_that_does_not_work_gets_its_true_cause() -> Result<()> {
    let user = User::new()?;
    let stranger = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let (certificate, key) =
        (STANDARD.encode(stranger.cert.pem()), STANDARD.encode(stranger.signing_key.serialize_pem()));
    let other_key = STANDARD.encode(rcgen::KeyPair::generate()?.serialize_pem());
    let identity = |key: &str| json!({"token": "", "client-certificate-data": certificate, "client-key-data": key});
    for (cluster, fields, words) in [
        (
            json!({}),
            json!({"token": "wrong"}),
            "does not accept the credentials (401 Unauthorized): the token has expired",
        ),
        (json!({}), json!({"token": "two\nlines"}), "has a line break"),
        (json!({}), json!({"token": "", "exec": {"command": "./login"}}), "login\": auth error"),
        (json!({}), identity(&other_key), "does not belong to the client-certificate"),
        (json!({"certificate-authority-data": certificate}), identity(&key), "cannot verify the certificate"),
        (json!({"certificate-authority-data": "REDACTED"}), json!({}), "is not a PEM certificate"),
        (json!({"certificate-authority-data": "", "server": user.address}), json!({}), "must begin with https://"),
    ] {
        user.configure(cluster, fields)?;
        assert!(user.kubectl(&[]).is_err(), "{words}");
        assert_refused(user.plugin(&[]), words);
    }
    user.write("config", b"\xff\xfek\0\n")?;
    assert_refused(user.plugin(&[]), "cannot parse ./config");
    assert_refused(user.plugin(&[("KUBECONFIG", "one:two")]), "there is no file one or two");

    user.write("config", "users:\n- name: a\n  user:\n    token: top-secret\n   as: [\n")?;
    let said = format!("{:#}", user.plugin(&[]).err().context("the file was accepted")?);
    assert!(
        said.contains("cannot parse ./config") && said.contains("line 5") && !said.contains("top-secret"),
        "{said}"
    );
    Ok(())
}

/// Starts an HTTP and SOCKS5 proxy that leads only to `upstream`. Returns its address, and the login of each connection.
fn start_proxy(upstream: String) -> Result<(String, mpsc::Receiver<String>)> {
    let (listener, (sender, logins)) = (TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
    let address = listener.local_addr()?.to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (upstream, sender) = (upstream.clone(), sender.clone());
            std::thread::spawn(move || -> Result<()> {
                let mut reader = BufReader::new(&client);
                let is_socks = reader.fill_buf()?.first() == Some(&5);
                sender.send(if is_socks { greet_socks(&mut reader)? } else { greet_http(&mut reader)? })?;
                let server = TcpStream::connect(upstream)?;
                std::thread::scope(|scope| {
                    scope.spawn(|| std::io::copy(&mut &server, &mut &client));
                    drop(std::io::copy(&mut reader, &mut &server));
                    Ok(server.shutdown(Shutdown::Both)?)
                })
            });
        }
    });
    Ok((address, logins))
}

fn greet_http(client: &mut BufReader<&TcpStream>) -> Result<String> {
    let head: Vec<_> = client.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let login = head.iter().find_map(|line| line.strip_prefix("Proxy-Authorization: Basic ")).unwrap_or_default();
    client.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(String::from_utf8(STANDARD.decode(login)?)?)
}

/// Answers a SOCKS5 client that gives a password and asks for a host by name.
fn greet_socks(client: &mut BufReader<&TcpStream>) -> Result<String> {
    let mut stream = *client.get_ref();
    // Reads `skipped` bytes, a length, and a field of that length.
    let mut field = |skipped: usize| {
        let mut head = vec![0; skipped + 1];
        client.read_exact(&mut head)?;
        let mut field = vec![0; head[skipped].into()];
        client.read_exact(&mut field)?;
        anyhow::Ok(String::from_utf8(field)?)
    };
    field(1)?;
    stream.write_all(&[5, 2])?;
    let login = format!("{}:{}", field(1)?, field(0)?);
    stream.write_all(&[1, 0])?;
    field(4)?;
    client.read_exact(&mut [0; 2])?;
    stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(login)
}

#[test]
fn the_plugin_uses_a_proxy_when_kubectl_does() -> Result<()> {
    let user = User::new()?;
    let (proxy, logins) = start_proxy(user.address.clone())?;
    let (http, socks) = (format!("http://me:p%40ss@{proxy}"), format!("socks5://me:p%40ss@{proxy}"));
    // Only the lower-case `localhost` is never proxied, so this name stands for a remote host and stays on loopback.
    let remote = user.address.replace("127.0.0.1", "LOCALHOST");
    for (host, proxy_url, variables, expected) in [
        (&remote, "", [("HTTPS_PROXY", &*http), ("NO_PROXY", "10.0.0.0/8, .svc,")], Some("me:p@ss")),
        (&remote, "", [("https_proxy", &proxy), ("HTTPS_PROXY", "")], Some("")),
        (&remote, "", [("HTTPS_PROXY", &http), ("no_proxy", "other,,localhost")], None),
        (&user.address, "", [("HTTPS_PROXY", &http), ("NO_PROXY", "")], None),
        (&remote, &socks, [("HTTPS_PROXY", &proxy), ("NO_PROXY", "*")], Some("me:p@ss")),
    ] {
        let cluster =
            json!({"server": format!("https://{host}"), "tls-server-name": "kubernetes", "proxy-url": proxy_url});
        user.configure(cluster, json!({}))?;
        for (name, run) in [("kubectl", User::kubectl as fn(_, _) -> _), ("the plugin", User::plugin)] {
            run(&user, &variables).with_context(|| format!("{name} with {variables:?}"))?;
            assert_eq!(logins.try_iter().last().as_deref(), expected, "{name} with {variables:?}");
        }
    }
    Ok(())
}
