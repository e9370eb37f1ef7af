#!/usr/bin/env bash
# Runs a command on a throw-away machine for a kubelet: network, mount, pid, UTS and cgroup namespaces of
# its own, with containerd running and no route out. When the command ends, the kernel ends the rest.
#   node.sh --check       says what this machine lacks
#   node.sh --install     installs that from Debian's packages
#   node.sh COMMAND...    the command finds its scratch folder in MESHSCALE_NODE
set -euo pipefail

packages="containerd runc containernetworking-plugins busybox-static nftables iproute2"
controllers=(cpu cpuacct cpuset memory devices freezer blkio pids)
# containerd hears of no OOM kill unless every hierarchy is mounted.
if grep -qs :name=systemd: /proc/self/cgroup; then controllers+=(systemd); fi

fail() {
  echo "error: $*" >&2
  exit 1
}

check() {
  [[ $EUID == 0 ]] || fail "a real node needs root"
  for controller in "${controllers[@]}"; do
    [[ -d /sys/fs/cgroup/$controller ]] || fail "a real node needs cgroup v1, with the controller $controller"
  done
  has_tools || fail "a real node needs $packages. On Debian: $0 --install"
}

has_tools() {
  type containerd ctr runc nft ip busybox /usr/lib/cni/bridge &>/dev/null
}

install_tools() {
  has_tools && return
  local apt=(apt-get -qq -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300)
  "${apt[@]}" update
  # shellcheck disable=SC2086 # one argument for each package
  DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --no-install-recommends $packages
}

# Killed processes leave their cgroups a moment after pid 1 has gone.
clean_up() {
  for group in "${groups[@]}"; do
    for _ in {1..100}; do
      find "$group" -depth -type d -delete 2>/dev/null && break
      sleep 0.1
    done
  done
  if [[ -v MESHSCALE_KEEP_LOGS ]]; then echo "logs are in $MESHSCALE_NODE" >&2; else rm -rf "$MESHSCALE_NODE"; fi
}

# The node's cgroups nest under the caller's, whose limits therefore still hold.
enter() {
  MESHSCALE_NODE=$(mktemp -d /tmp/meshscale-node-XXXXXX) groups=()
  export MESHSCALE_NODE
  trap clean_up EXIT
  for controller in "${controllers[@]}"; do
    own=$(awk -F: -v name="$controller" '$2 ~ "(^|,|=)" name "(,|$)" {print $3}' /proc/self/cgroup)
    group=/sys/fs/cgroup/$controller$own/meshscale-node-$$
    mkdir -p "$group" && groups+=("$group")
    if [[ $controller == cpuset ]]; then
      for setting in cpus mems; do cat "$group/../cpuset.$setting" >"$group/cpuset.$setting"; done
    fi
    # The tests judge latency, so the node goes first on a busy machine.
    if [[ $controller == cpu ]]; then echo 32768 >"$group/cpu.shares"; fi
  done
  (
    for group in "${groups[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
    exec unshare --net --mount --uts --cgroup --pid --kill-child --mount-proc "$0" --inside "$@"
  )
}

isolate() {
  hostname node
  mount -t tmpfs tmpfs /run
  for folder in lib log; do
    mkdir "$MESHSCALE_NODE/$folder" && mount --bind "$MESHSCALE_NODE/$folder" "/var/$folder"
  done
  umount --recursive /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controller in "${controllers[@]}"; do
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "${controller/systemd/none,name=systemd}" cgroup "/sys/fs/cgroup/$controller"
  done
  # The kubelet sets these for the whole machine, so it gets copies.
  for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$setting" >"/run/${setting##*/}" && mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
  done
  mount --make-rshared /

  ip link set lo up
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip address add 10.244.0.1/24 dev cni0
  ip link set cni0 up
  ip route add 10.96.0.0/16 dev cni0
  echo 1 | tee /proc/sys/net/ipv4/ip_forward >/proc/sys/net/bridge/bridge-nf-call-iptables
}

# Its one image has a shell, and links to a /usr that pods mount from the host.
start_containerd() (
  cd "$MESHSCALE_NODE"
  mkdir cni image
  cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.96.0.0/16"}]}}]}
END
  cat >containerd.toml <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/host:test"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
END
  containerd --config containerd.toml &>containerd.log &
  cp "$(command -v busybox)" image/
  for folder in bin lib lib64; do ln -s "usr/$folder" "image/$folder"; done
  tar -C image -cf layer.tar .
  cat >config.json <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "config": {"Cmd": ["/busybox", "sleep", "inf"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -d' ' -f1)"]}}
END
  echo '[{"Config": "config.json", "RepoTags": ["localhost/host:test"], "Layers": ["layer.tar"]}]' >manifest.json
  tar -c manifest.json config.json layer.tar | ctr --connect-timeout 60s --namespace k8s.io images import - >/dev/null
)

case ${1:-} in
  "") fail "usage: $0 --check | --install | COMMAND..." ;;
  --check) check ;;
  --install) install_tools ;;
  --inside)
    [[ $$ == 1 ]] || fail "--inside is not for use by hand"
    # As pid 1, this shell hears only the signals that it traps.
    trap 'exit 130' INT TERM
    isolate
    start_containerd
    # So that nothing is left behind even if the command is killed.
    TMPDIR=$MESHSCALE_NODE "${@:2}"
    ;;
  *) check && enter "$@" ;;
esac
