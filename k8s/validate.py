"""Has a real Kubernetes API server, on loopback, judge every overlay under strict validation.

It needs kube-apiserver, kubectl, etcd and kustomize on PATH (conda-forge: kubernetes-server, kubernetes-client, etcd,
kustomize), and a folder with KubeRay's resource definitions.

usage: validate.py DEFINITIONS
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import yaml

OVERLAYS = sorted(Path(__file__).with_name("overlays").iterdir())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_server(stack):
    """Returns a function that runs kubectl."""
    folder, (client, peer, port) = (
        Path(stack.enter_context(tempfile.TemporaryDirectory())),
        (free_port() for _ in "abc"),
    )
    etcd, key = f"http://127.0.0.1:{client}", folder / "key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (folder / "tokens").write_text("validation,admin,admin,system:masters\n")
    for words in (
        f"etcd --data-dir={folder}/etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} "
        f"--listen-peer-urls=http://127.0.0.1:{peer}",
        f"kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port} --cert-dir={folder} "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 "
        f"--service-account-key-file={key} --service-account-signing-key-file={key} --service-account-issuer=local "
        f"--token-auth-file={folder}/tokens --disable-admission-plugins=ServiceAccount",
    ):
        process = stack.enter_context(subprocess.Popen(words.split(), stderr=subprocess.DEVNULL))
        stack.callback(process.kill)
    access = f"--server=https://127.0.0.1:{port} --token=validation --insecure-skip-tls-verify --cache-dir={folder}"

    def kubectl(*words, text=None):
        command = ["kubectl", "--kubeconfig=/dev/null", *access.split(), *words]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    for _ in range(120):
        if kubectl("get", "--raw=/readyz").returncode == kubectl("get", "namespace", "default").returncode == 0:
            return kubectl
        time.sleep(0.5)
    sys.exit("The API server did not start.")


def pods_of(documents):
    """KubeRay makes these, so the server would not otherwise see them, nor hold them to the restricted standard."""
    job = next(document["spec"] for document in documents if document["kind"] == "RayJob")
    groups = [job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]]
    templates = [job["submitterPodTemplate"], *(group["template"] for group in groups)]
    templates += [document["spec"]["template"] for document in documents if document["kind"] == "Deployment"]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod{n}"}, "spec": t["spec"]}
        for n, t in enumerate(templates)
    ]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": pods})


def main(definitions):
    with ExitStack() as stack:
        kubectl = start_server(stack)

        def must(*words, text=None):
            if (result := kubectl(*words, text=text)).returncode:
                sys.exit(result.stderr)

        must("create", "-f", definitions)
        for _ in range(60):
            if kubectl("get", "rayjobs").returncode:
                time.sleep(0.5)
            else:
                break
        must("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        create = "create", "--dry-run=server", "--validate=strict", "-f", "-"
        for overlay in OVERLAYS:
            text = subprocess.check_output(["kustomize", "build", overlay], text=True)
            must(*create, text=text)
            must(*create, text=(pods := pods_of(list(yaml.safe_load_all(text)))))
            misspelt = kubectl(*create, text=text.replace("maxReplicas", "maxReplica"))
            as_root = kubectl(*create, text=pods.replace('"runAsNonRoot": true', '"runAsNonRoot": false'))
            if "unknown field" not in misspelt.stderr or "PodSecurity" not in as_root.stderr:
                sys.exit(f"The server takes a misspelt field, or a pod that is root: {misspelt.stderr}{as_root.stderr}")
            print(f"{overlay.name}: accepted, with its pods; a misspelt field and a root pod are refused")


if __name__ == "__main__":
    main(*sys.argv[1:])
