# Runs a control plane on loopback, in the folder that holds its keys.
# Arguments: etcd, kube-apiserver, kube-controller-manager, kube-scheduler, and where etcd keeps its data.

# Nothing here is worth a graceful end, which can take a minute.
start() {
    name=$1
    shift
    (
        "$@" >"$name.log" 2>&1 &
        trap 'kill -KILL $!' TERM
        wait $!
        wait $!
        echo "$name" >>exited
    ) &
}
trap 'wait; exit' TERM
read -r port <port

# On Unix sockets, as it asks for no credentials.
start etcd "$1" --data-dir="$5" --listen-client-urls=unix://localhost:2379 --advertise-client-urls=unix://localhost:2379 \
    --listen-peer-urls=unix://localhost:2380 --initial-advertise-peer-urls=unix://localhost:2380 \
    --initial-cluster=default=unix://localhost:2380

start kube-apiserver "$2" --etcd-servers=unix://localhost:2379 --bind-address=127.0.0.1 --secure-port="$port" \
    --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
    --tls-cert-file=server.pem --tls-private-key-file=server.key --token-auth-file=tokens.csv --authorization-mode=RBAC \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.pem \
    --service-account-signing-key-file=accounts.key --disable-admission-plugins=ServiceAccount \
    --client-ca-file=authority.pem --requestheader-client-ca-file=authority.pem --requestheader-allowed-names=towtank \
    --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
    --requestheader-extra-headers-prefix=X-Remote-Extra- --proxy-client-cert-file=server.pem \
    --proxy-client-key-file=server.key --allow-privileged=true

until [ -e crds-installed ]; do sleep 0.1; done

# towtank's HPA stands in, since this one's timers cannot follow virtual time.
# The cloud says when a node is lost, so a heartbeat that a busy machine delays must not.
start kube-controller-manager "$3" --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
    --controllers='*,-horizontalpodautoscaling' --service-account-private-key-file=accounts.key \
    --root-ca-file=authority.pem --node-monitor-period=200ms --node-monitor-grace-period=24h \
    --kube-api-qps=500 --kube-api-burst=1000

start kube-scheduler "$4" --config=scheduler.json --secure-port=0

wait
