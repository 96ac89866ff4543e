#!/bin/bash
# The first process of a real node. It starts the node's programs, and ends when one of them does.
# Usage: init.sh DIRECTORY NODE_NAME NODE_ADDRESS
set -euo pipefail
declare -r directory=$1 name=$2 address=$3

# These mounts are seen only inside the node's namespaces.
for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$path"; done
mkdir /run/node /var/log/pods
mount --bind "$directory" /run/node
mount --bind "$directory/logs/pods" /var/log/pods
mount --make-rshared /
cd /run/node
runtime/bin/busybox hostname "$name"

# Debian's packages leave these links to their installation.
for tool in iptables{,-save,-restore} ip6tables{,-save,-restore}; do
  ln -s xtables-nft-multi "runtime/usr/sbin/$tool"
done

# Writes busybox.tar: an image that waits for SIGTERM, which serves both for the pods' sandboxes and for test jobs.
make_busybox_image() {
  mkdir -p busybox/root/bin
  mkdir -m 1777 busybox/root/tmp
  cp runtime/bin/busybox busybox/root/bin
  for applet in $(runtime/bin/busybox --list | grep -vx busybox); do ln -s busybox "busybox/root/bin/$applet"; done
  tar -C busybox/root -cf busybox/layer.tar .
  cat > busybox/config.json <<END
{"os": "linux", "architecture": "amd64",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM; sleep 1d & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum < busybox/layer.tar | cut -d' ' -f1)"]}}
END
  echo '[{"Config": "config.json", "RepoTags": ["trainer:1"], "Layers": ["layer.tar"]}]' > busybox/manifest.json
  tar -C busybox -cf busybox.tar manifest.json config.json layer.tar
}

containerd --config containerd.toml &> logs/containerd.log &
make_busybox_image
until ctr version &> /dev/null; do
  kill -0 $! || { tail -n 1 logs/containerd.log; exit 1; }
  sleep 0.1
done
for image in busybox.tar image.tar; do ctr --namespace k8s.io images import --snapshotter native "$image"; done

./kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip "$address" &> logs/kubelet.log &
./kube-proxy --config kube-proxy.json &> logs/kube-proxy.log &
./coredns &> logs/coredns.log &
wait -n || true
echo "a program of the node ended: $(tail -n 1 logs/*.log | tr '\n' ' ')"
exit 1
